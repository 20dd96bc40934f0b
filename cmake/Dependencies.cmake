find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)

pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(images REQUIRED IMPORTED_TARGET lcms2 libexif libgif libjpeg libpng libwebp
                  libwebpdemux)
pkg_check_modules(kissfft REQUIRED IMPORTED_TARGET kissfft-float)
pkg_check_modules(md REQUIRED IMPORTED_TARGET libmd)
pkg_check_modules(minizip REQUIRED IMPORTED_TARGET minizip)
pkg_check_modules(mpg123 REQUIRED IMPORTED_TARGET libmpg123)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(sndfile REQUIRED IMPORTED_TARGET sndfile)
pkg_check_modules(soxr REQUIRED IMPORTED_TARGET soxr)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)

# These are loaded on first use, so the build needs only their headers: of libheif 1.13 and libtiff
# 4.5, or later.
pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl)
find_path(HEIF_INCLUDE_DIR libheif/heif.h REQUIRED)
find_path(TIFF_INCLUDE_DIR tiffio.h REQUIRED)
