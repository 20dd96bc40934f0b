# Builds static libraries from Debian's source packages, into $(prefix). Run it through libraries.sh.
# Each leaves its version and its licence in $(prefix)/share/doc.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.ONESHELL:
.SECONDARY:

is_windows := $(filter windows-%,$(platform))
libraries := brotli curl flac fmtlib giflib glslang highway kissfft lame lcms2 libexif libjpeg-turbo libmd \
  libmicrohttpd libogg libpng1.6 libsndfile libsoxr libvorbis libwebp mpg123 opus pcre2 protobuf \
  utf8proc xxhash zlib $(if $(findstring aarch64,$(platform)),googletest) $(if $(is_windows),,libedit mbedtls ncurses)

# Debian 13's, but for the C++ libraries whose headers the code is written against.
suite = $(if $(filter $*,fmtlib highway protobuf),bookworm,trixie)
# Its patches only make it need SPIRV-Tools.
unpack_glslang := --skip-patches

done = $(addprefix $(prefix)/done/,$(1))
source = $(cache)/sources/$*

all: $(call done,$(libraries) headers)
$(call done,curl): $(call done,zlib $(if $(is_windows),,mbedtls))
$(call done,libpng1.6): $(call done,zlib)
$(call done,flac libvorbis): $(call done,libogg)
$(call done,libsndfile): $(call done,flac lame libvorbis mpg123 opus)
$(call done,libedit): $(call done,ncurses)

export CC := $(tools)-gcc
export CXX := $(tools)-g++
export AR := $(tools)-ar
export RANLIB := $(tools)-ranlib
export RC := $(tools)-windres
export CFLAGS := -O2 -fPIC -ffunction-sections -fdata-sections -w -I$(prefix)/include
export CXXFLAGS := -O2 -fPIC -ffunction-sections -fdata-sections -w
# curl and Mbed TLS must agree on these.
tls_flags := $(if $(is_windows),,-DMBEDTLS_THREADING_C -DMBEDTLS_THREADING_PTHREAD)

cmake_configure = cmake -G 'Unix Makefiles' -S $(source)$(2) -B . -DCMAKE_BUILD_TYPE=None -DCMAKE_INSTALL_PREFIX=$(prefix) \
  -DCMAKE_INSTALL_LIBDIR:PATH=lib -DBUILD_SHARED_LIBS=OFF -DBUILD_TESTING=OFF $(1)
cmake = $(call cmake_configure,$(1),$(2)); $(MAKE) install
# Debian's patches make generated files look stale.
autotools_make = $(MAKE) ACLOCAL=: AUTOCONF=: AUTOHEADER=: AUTOMAKE=:
configure = $(source)/configure --build=$$(gcc -dumpmachine) --host=$(triplet) --prefix=$(prefix) \
  --disable-shared --disable-dependency-tracking LDFLAGS=-L$(prefix)/lib $(1)
# $(call autotools,FLAGS,FOLDERS TO BUILD)
autotools = $(call configure,$(1)); $(foreach folder,$(or $(2),.),$(autotools_make) -C $(folder) install;) \
  find . -name '*.pc' ! -name '*-uninstalled.pc' -exec cp {} $(prefix)/lib/pkgconfig \;
# $(call describe,PKG-CONFIG NAME,LIBRARY,FLAGS FOR ITS USERS)
describe = printf 'Name: $(1)\nDescription: $(1)\nVersion: 0\nCflags: -I$(prefix)/include $(3)\nLibs: -L$(prefix)/lib -l$(2)\n' \
  >$(prefix)/lib/pkgconfig/$(1).pc
# $(call compile,LIBRARY,FILES,HEADERS,FLAGS), for those whose own builds cannot cross-compile.
compile = $(CC) $(CFLAGS) -I$(source) $(4) -c $(addprefix $(source)/,$(2)); $(AR) rcs $(prefix)/lib/lib$(1).a *.o; \
  cp -r $(addprefix $(source)/,$(3)) $(prefix)/include

build_brotli = $(call compile,brotlidec,c/common/*.c c/dec/*.c,c/include/brotli,-I$(source)/c/include); \
  $(call describe,libbrotlidec,brotlidec)
build_curl = CFLAGS+=" $(tls_flags)"; $(call cmake,-DHTTP_ONLY=ON -DBUILD_CURL_EXE=OFF -DBUILD_EXAMPLES=OFF \
  -DBUILD_LIBCURL_DOCS=OFF -DBUILD_MISC_DOCS=OFF -DENABLE_CURL_MANUAL=OFF -DCURL_USE_LIBPSL=OFF -DCURL_BROTLI=OFF \
  -DCURL_CA_BUNDLE=none -DCURL_CA_PATH=none -DPICKY_COMPILER=OFF -DCURL_USE_$(if $(is_windows),SCHANNEL,MBEDTLS)=ON)
build_flac = $(call cmake,-DBUILD_CXXLIBS=OFF -DBUILD_PROGRAMS=OFF -DBUILD_EXAMPLES=OFF -DBUILD_DOCS=OFF \
  -DINSTALL_MANPAGES=OFF -DWITH_FORTIFY_SOURCE=OFF -DWITH_STACK_PROTECTOR=OFF)
build_fmtlib = $(call cmake,-DFMT_DOC=OFF -DFMT_TEST=OFF)
build_giflib = $(call compile,gif,dgif_lib.c gifalloc.c gif_err.c openbsd-reallocarray.c,gif_lib.h); \
  $(call describe,libgif,gif)
build_glslang = CXXFLAGS+=" -O1"; $(call cmake,-DENABLE_OPT=OFF -DENABLE_HLSL=OFF -DENABLE_GLSLANG_BINARIES=OFF \
  -DBUILD_EXTERNAL=OFF -DGLSLANG_TESTS=OFF)
build_googletest = $(call cmake,)
build_highway = $(call cmake,-DHWY_ENABLE_CONTRIB=OFF -DHWY_ENABLE_EXAMPLES=OFF -DHWY_ENABLE_TESTS=OFF)
kissfft_flags := -Dkiss_fft_scalar=float
build_kissfft = $(call compile,kissfft,kiss_fft.c kiss_fftr.c,kiss_fft.h kiss_fftr.h,$(kissfft_flags)); \
  $(call describe,kissfft-float,kissfft,$(kissfft_flags))
build_lame = $(call autotools,--disable-frontend --disable-decoder)
build_lcms2 = $(call compile,lcms2,src/*.c,include/lcms2.h,-I$(source)/include); $(call describe,lcms2,lcms2)
build_libedit = $(call autotools,--disable-examples)
build_libexif = $(call autotools,--disable-docs --disable-nls,libexif)
build_libjpeg-turbo = $(call cmake,-DENABLE_SHARED=OFF -DWITH_TURBOJPEG=OFF -DREQUIRE_SIMD=ON -DCMAKE_POSITION_INDEPENDENT_CODE=ON)
build_libmd = $(call autotools,,include src)
build_libmicrohttpd = $(call autotools,--disable-https --disable-doc --disable-examples --disable-tools --disable-curl --disable-dauth)
build_libogg = $(call cmake,-DINSTALL_DOCS=OFF)
build_libpng1.6 = $(call cmake,-DPNG_SHARED=OFF -DPNG_TESTS=OFF -DPNG_EXECUTABLES=OFF)
build_libsndfile = CFLAGS+=" -DFLAC__NO_DLL"; $(call cmake,-DBUILD_PROGRAMS=OFF -DBUILD_EXAMPLES=OFF -DENABLE_CPACK=OFF -DINSTALL_MANPAGES=OFF)
build_libsoxr = $(call cmake,-DBUILD_TESTS=OFF -DWITH_OPENMP=OFF -DWITH_LSR_BINDINGS=OFF); $(call describe,soxr,soxr)
build_libvorbis = $(call cmake,)
build_libwebp = $(call cmake,$(foreach program,ANIM_UTILS CWEBP DWEBP GIF2WEBP IMG2WEBP VWEBP WEBPINFO WEBPMUX EXTRAS,\
  -DWEBP_BUILD_$(program)=OFF))
build_mbedtls = CFLAGS+=" $(tls_flags)"; $(call cmake,-DENABLE_PROGRAMS=OFF -DENABLE_TESTING=OFF -DGEN_FILES=OFF \
  -DMBEDTLS_FATAL_WARNINGS=OFF)
build_mpg123 = $(call autotools,--disable-components --enable-libmpg123)
# Only the part that reads the system's descriptions of terminals.
build_ncurses = $(call configure,--with-termlib=tinfo --with-build-cc=gcc --without-ada --without-cxx --without-debug \
  --without-manpages --without-progs --without-tests --enable-overwrite \
  --with-terminfo-dirs=/etc/terminfo:/lib/terminfo:/usr/share/terminfo); \
  $(MAKE) -C include install; $(MAKE) -C ncurses ../lib/libtinfo.a; cp lib/libtinfo.a $(prefix)/lib
build_opus = $(call autotools,--disable-doc --disable-extra-programs)
build_pcre2 = $(call cmake,-DPCRE2_SUPPORT_JIT=ON -DPCRE2_BUILD_PCRE2GREP=OFF -DPCRE2_BUILD_TESTS=OFF -DPCRE2_STATIC_PIC=ON); \
  $(call describe,libpcre2-8,pcre2-8,-DPCRE2_STATIC)
build_protobuf = $(call cmake_configure,-Dprotobuf_BUILD_TESTS=OFF); $(MAKE) libprotobuf-lite; \
  cp libprotobuf-lite.a $(prefix)/lib; (cd $(source)/src; find google -name '*.h' -o -name '*.inc' | xargs cp --parents -t $(prefix)/include); \
  $(call describe,protobuf-lite,protobuf-lite)
build_utf8proc = $(call compile,utf8proc,utf8proc.c,utf8proc.h,-DUTF8PROC_STATIC); \
  $(call describe,libutf8proc,utf8proc,-DUTF8PROC_STATIC)
build_xxhash = $(call compile,xxhash,xxhash.c,xxhash.h); $(call describe,libxxhash,xxhash)
minizip := contrib/minizip/ioapi contrib/minizip/unzip
build_zlib = $(call compile,z,*.c $(minizip:%=%.c),zlib.h zconf.h $(minizip:%=%.h),-DHAVE_UNISTD_H); \
  ln -sfn . $(prefix)/include/minizip; $(call describe,zlib,z); $(call describe,minizip,z)

$(cache)/sources/%/unpacked:
	@$(root)/packaging/debian_source.sh $(suite) $* $(source) $(unpack_$*)
	cd $(source)
	if [[ -n '$(findstring autotools,$(value build_$*))' && ! -e configure ]]; then autoreconf --install >autoreconf.log 2>&1; fi
	touch $@

$(prefix)/done/%: $(cache)/sources/%/unpacked
	+@echo "Building $* for $(platform)"
	work=$(prefix)/work/$*
	rm -rf $$work
	mkdir -p $$work $(@D) $(prefix)/{include,lib/pkgconfig,share/doc/$*}
	cd $$work
	trap 'tail -n 30 log; echo "$* failed; see $$work/log"' ERR
	($(build_$*)) >log 2>&1
	{ head -n 1 $(source)/debian/changelog; echo; cat $(source)/debian/copyright; } >$(prefix)/share/doc/$*/copyright
	rm -rf $$work
	touch $@

# These have no code to build, or are opened at run time if the system has them.
header_packages := libcli11-dev libeigen3-dev libheif-dev libjs-marked libonnx-dev libtiff-dev nlohmann-json3-dev
$(call done,headers):
	@mkdir -p $(@D) $(prefix)/{include/onnx,lib/pkgconfig}
	dpkg-query --listfiles $(filter-out libonnx-dev,$(header_packages)) |
	  sed -nE 's,^/usr/((include|share/(cmake|eigen3|javascript)|share/doc/.*/copyright).*),\1,p' |
	  tar --create --dereference --no-recursion --directory /usr --files-from - |
	  tar --extract --directory $(prefix) --transform 's,/[a-z0-9_]*-linux-gnu/,/,'
	cp /usr/include/onnx/onnx.proto $(prefix)/include/onnx
	install -D /usr/share/doc/libonnx-dev/copyright $(prefix)/share/doc/onnx/copyright
	mkdir -p $(prefix)/share/doc/common
	for name in Apache-2.0 GPL-2 GPL-3 LGPL-2 LGPL-2.1 MPL-2.0; do cat /usr/share/common-licenses/$$name; done >$(prefix)/share/doc/common/copyright
	cp -r $(cache)/headers/include/{vulkan,vk_video} $(prefix)/include
	touch $@
