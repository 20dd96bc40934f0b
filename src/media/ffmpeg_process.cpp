#include "media/ffmpeg_process.h"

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

#ifdef _WIN32
constexpr std::string_view standard_input_url = "fd:";  // From ffmpeg 6 on.
#else
constexpr std::string_view standard_input_url = "file:/dev/stdin";
#endif

[[noreturn]] void fail_without(std::string_view program) {
  fail(ErrorKind::unsupported,
       "video files need the {} program, which is not on the PATH; install ffmpeg", program);
}

}  // namespace

FfmpegProcess::FfmpegProcess(const std::string& program, const std::vector<std::string>& before,
                             ByteStream& input, const std::vector<std::string>& after,
                             Content content) {
  std::vector<std::string> words{program, "-loglevel", "error"};
  words.insert(words.end(), before.begin(), before.end());
  const std::string formats =
      std::string(self_contained_formats) + (content == Content::video ? silent_formats : "");
  const std::string url(standard_input_url);
  // The input is an open descriptor, so its name never reaches the program. A broadcast has no
  // header, and its sound may first show after minutes.
  words.insert(words.end(),
               {"-protocol_whitelist", url.substr(0, url.find(':')), "-format_whitelist", formats,
                "-analyzeduration", "600M", "-probesize", "128M", "-i", url});
  words.insert(words.end(), after.begin(), after.end());
  if (start(std::move(words), input.file())) return;
  if (content == Content::video) fail_without(program);
  fail(ErrorKind::unsupported,
       "{} is not audio in a known format (WAV, FLAC, MP3, Ogg Vorbis or Opus), or is damaged. "
       "M4A, WebM, video and other formats need the {} program, which is not on the PATH; install "
       "ffmpeg",
       input.name(), program);
}

FfmpegProcess::FfmpegProcess(const std::vector<std::string>& arguments, const File& input) {
  std::vector<std::string> words{"ffmpeg", "-loglevel", "error"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  if (!start(std::move(words), input)) fail_without("ffmpeg");
}

bool FfmpegProcess::start(std::vector<std::string> words, const File& input) {
  Pipe pipe = Pipe::create();
  output_ = std::move(pipe.reader);
  return process_.start(std::move(words), {&input, &pipe.writer, &log_, &side_output_});
}

std::size_t FfmpegProcess::read(void* buffer, std::size_t count) {
  const std::size_t ready = ahead_.copy(static_cast<char*>(buffer), count, taken_);
  taken_ += ready;
  return ready + output_->read(static_cast<char*>(buffer) + ready, count - ready);
}

std::optional<std::string> FfmpegProcess::read_line() {
  std::string line;
  while (true) {
    const std::size_t end = ahead_.find('\n', taken_);
    line.append(ahead_, taken_, end - taken_);
    if (end != std::string::npos) {
      taken_ = end + 1;
      if (line.ends_with('\r')) line.pop_back();
      return line;
    }
    ahead_.resize(1 << 14);
    ahead_.resize(output_->read_some(ahead_.data(), ahead_.size()));
    taken_ = 0;
    if (ahead_.empty()) return std::nullopt;
  }
}

std::string FfmpegProcess::complaint() const {
  std::string text(300, '\0');
  text.resize(log_.read_at(0, text.data(), text.size()));
  std::string_view line = std::string_view(text).substr(0, text.find('\n'));
  if (line.starts_with(fmt::format("{}: ", standard_input_url))) line.remove_prefix(line.find(' '));
  return repair_utf8(trim(line));
}

}  // namespace warploom::media
