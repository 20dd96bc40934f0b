#include "media/ffmpeg_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "base/fail.h"
#include "base/parse.h"
#include "base/utf8.h"

namespace warploom::media {
namespace {

/// ffmpeg's demuxers for files that hold their own sound. Those that open other files or URLs (hls,
/// dash, concat, imf, sdp...) are not here, and neither is any that a later version may add.
constexpr const char* self_contained_formats =
    "3dostr,4xm,aa,aac,aax,ac3,ac4,ace,acm,act,adp,ads,adx,aea,afc,aiff,aix,alp,amr,amrnb,amrwb,"
    "apac,apc,ape,apm,argo_asf,argo_brp,argo_cvg,asf,ast,au,avi,avr,avs,bethsoftvid,bfi,bfstm,bink,"
    "binka,bit,bmv,boa,bonk,brstm,c93,caf,cdxl,codec2,daud,dcstr,derf,dfpwm,dhav,dsf,dsicin,dss,"
    "dts,dtshd,dv,dxa,ea,ea_cdata,eac3,epaf,film_cpk,flac,flic,flv,fsb,fwse,genh,gsm,gxf,hca,hcom,"
    "iamf,idcin,iff,ifv,ilbc,ipmovie,ircam,iss,ivr,jv,kux,kvag,laf,lc3,live_flv,lmlm4,loas,luodat,"
    "lvf,lxf,matroska,mca,mlp,mm,mmf,mods,moflex,mov,mp3,mpc,mpc8,mpeg,mpegts,msf,mtaf,mtv,musx,mv,"
    "mvi,mxf,mxg,nistsphere,nsp,nsv,nut,nuv,ogg,oma,osq,paf,pmp,pp_bnk,psxstr,pva,pvf,qcp,qoa,r3d,"
    "redspark,rka,rl2,rm,roq,rpl,rsd,rso,s337m,scd,sdr2,sds,sdx,sga,shn,siff,simbiosis_imx,smjpeg,"
    "smk,smush,sol,sox,spdif,svag,svs,swf,tak,thp,tiertexseq,tmv,truehd,tta,ty,usm,vag,vividas,"
    "vivo,vmd,voc,vpk,vqf,w64,wady,wav,wavarc,wc3movie,wsaud,wsd,wsvqa,wtv,wv,wve,xa,xmd,xmv,xvag,"
    "xwma,yop";

/// Those for pictures alone, which open no other files either.
constexpr const char* silent_formats =
    ",apng,av1,gif,h264,hevc,ivf,m4v,mjpeg,mpegvideo,obu,yuv4mpegpipe";

[[noreturn]] void fail_without(std::string_view program) {
  fail(ErrorKind::unsupported,
       "video files need the {} program, which is not on the PATH; install ffmpeg", program);
}

/// `streams` become the child's descriptors 0 to 3. Returns an errno code, or zero.
int spawn(pid_t& id, std::vector<std::string> words, const std::array<int, 4>& streams) {
  std::vector<char*> arguments(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  posix_spawn_file_actions_t actions;
  int code = posix_spawn_file_actions_init(&actions);
  if (code != 0) return code;
  for (int i = 0; i < 4 && code == 0; ++i) {
    code = posix_spawn_file_actions_adddup2(&actions, streams[i], i);
  }

  // Ctrl-C reaches a whole process group. The child ignores it, so that a parent that goes on to
  // finish its work still gets all the output; one that dies closes the pipe.
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : {SIGINT, SIGTERM}) sigaddset(&blocked, signal);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  if (code == 0) {
    code = posix_spawnp(&id, arguments[0], &actions, &attributes, arguments.data(), environ);
  }
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return code;
}

}  // namespace

FfmpegProcess::FfmpegProcess(const std::string& program, const std::vector<std::string>& before,
                             ByteStream& input, const std::vector<std::string>& after,
                             Content content)
    : output_(nullptr, std::fclose) {
  std::vector<std::string> words{program, "-loglevel", "error"};
  words.insert(words.end(), before.begin(), before.end());
  const std::string formats =
      std::string(self_contained_formats) + (content == Content::video ? silent_formats : "");
  // The input is an open descriptor, so its name never reaches the program. A broadcast has no
  // header, and its sound may first show after minutes.
  words.insert(words.end(),
               {"-protocol_whitelist", "file", "-format_whitelist", formats, "-analyzeduration",
                "600M", "-probesize", "128M", "-i", "file:/dev/stdin"});
  words.insert(words.end(), after.begin(), after.end());
  if (start(std::move(words), input.descriptor())) return;
  if (content == Content::video) fail_without(program);
  fail(ErrorKind::unsupported,
       "{} is not audio in a known format (WAV, FLAC, MP3, Ogg Vorbis or Opus), or is damaged. "
       "M4A, WebM, video and other formats need the {} program, which is not on the PATH; install "
       "ffmpeg",
       input.name(), program);
}

FfmpegProcess::FfmpegProcess(const std::vector<std::string>& arguments, int input)
    : output_(nullptr, std::fclose) {
  std::vector<std::string> words{"ffmpeg", "-loglevel", "error"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  if (!start(std::move(words), input)) fail_without("ffmpeg");
}

bool FfmpegProcess::start(std::vector<std::string> words, int input) {
  const std::string program = words[0];
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_on_file("create", "a pipe to ffmpeg", errno);
  output_.reset(fdopen(ends[0], "r"));
  if (!output_) close(ends[0]);
  const int code = output_ ? spawn(id_, std::move(words),
                                   {input, ends[1], log_.descriptor(), side_output_.descriptor()})
                           : ENOMEM;
  close(ends[1]);
  if (code != 0 && code != ENOENT) fail_on_file("run", program, code);
  return code == 0;
}

FfmpegProcess::~FfmpegProcess() {
  if (id_ != 0) kill(id_, SIGKILL);
  succeeds();
}

std::size_t FfmpegProcess::read(void* buffer, std::size_t count) {
  std::size_t done = 0;
  do {
    std::clearerr(output_.get());
    done += std::fread(static_cast<char*>(buffer) + done, 1, count - done, output_.get());
  } while (std::ferror(output_.get()) != 0 && errno == EINTR);
  return done;
}

std::optional<std::string> FfmpegProcess::read_line() {
  std::string line;
  for (char byte = 0; read(&byte, 1) == 1; line += byte) {
    if (byte == '\n') return line;
  }
  return std::nullopt;
}

bool FfmpegProcess::succeeds() {
  while (id_ != 0 && waitpid(id_, &status_, 0) < 0 && errno == EINTR) {
  }
  id_ = 0;
  return status_ == 0;
}

std::string FfmpegProcess::complaint() const {
  std::string text(300, '\0');
  text.resize(log_.read_at(0, text.data(), text.size()));
  std::string_view line = std::string_view(text).substr(0, text.find('\n'));
  if (line.starts_with("file:/dev/stdin: ")) line.remove_prefix(line.find(' '));
  return repair_utf8(trim(line));
}

}  // namespace warploom::media
