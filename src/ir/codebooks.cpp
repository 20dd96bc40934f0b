// The codebooks are part of the IQ formats, which Iwan Kawrakow designed for llama.cpp.
//
// Read as the digits of a number, the first one lowest, the entries of each are in rising order. So
// a codebook is given here by how many numbers it skips before each entry: `a` stands for none and
// `z` for 25, and a dot before the letter adds 26.

#include <string_view>

#include "ir/codebook_formats.h"

namespace warploom::ir::blocks {
namespace {

constexpr std::string_view iq1_gaps =
    "abbbbbcebdbefbbhebdbeebdbdafbbbaefdbdbdbbbagfbbhebdbeebdbeffedbbdbbccbbdbkbbhfffddaofffbaahb"
    "bhbddaabaabbbbbbbicbbbbaabndlbfbbbcadbffbdkbdbeebdbefdhebdbeebdbefbdeafhacfbdlbbbfebdbeebdbe"
    "ffccebbbbeebdbjabdeafbfdbdbaclbbecfbbbbbbbdbdfdaaaaaabbdhhbfbpbbheebdbbbdbhfbbhfdbeabacdecaa"
    "bbbaabdbbfdbcabaabbacdbdbbaabbbbbbbbaaeaaaababbaabbbaabbaabaabaabbfbaahaabbddbaabbbcaaacbaba"
    "afccbhdldhfbbbbdbbaabbbffbjnbbdbcgaabdbaabaaddhcabbddbiggbgbbbbbbddbffdcjbdbeebbbbeffccebdbe"
    "ebbbbefbdfgadfbbbbaaheebffebbcebdbefdbffebbcebdbehbbfhaabdbbbfhfbdcclfffbdbdbacdbbjbcabbbbbb"
    "febeffffeafebdhjbdbeebdbefbjebdbjbdbhcbdfjbdbfbbbfeebeaebdbjbdbefdbfebdbeebdbefdhldbbbbbbpdc"
    "ddabbbdbaabbdbfbbbbaabaebbbbbdbbeaakfbbhfjbdddiejflcifbbbbaaeabbbbdbbbbeafcabdbbaabbddbbaabb"
    "abaaaacbaabdaabdbaabaebbbcceabbbbdbbbbcaababdbbdcddafbbhfcdegebdbdbbbffbbbffcacacabdbbdddbaa"
    "aabbbbacfbdbaadbbbppbbfbbddnjfbaabdbdbbdbdbdbaabfbhbfbcadbfbaabbaaaabdaabbbaabbaaaaaaaabbaab"
    "dbfbaabbddbdfbdbbhbdbbaabdbiebbcadiafbaaaaccbbbbaabaaabaaaaabaaaabbfbbbaabcbadbaaaabbaaaaaba"
    "bbaabbaaaaaaabaaaaaaaaaabaaaaabbacaaabaaaacbaabbaaabaacbababaaaaaaaccaaaaaaaaaaaaabbacdbaaaa"
    "bcdcbaaaeaabbdbdgebbbbaaaabbaagebbbbdfcabdbbaabffbaabbaaaaaaaabbaabccccbaaaafhcgdadabfbaccaa"
    "adbbbbgcbaabblhbbfhfdaabbbbbcmhfbbbdbfacbfcccabfacdecbfdbldbkadhaacmfdhoabacbdbbbbbbbbaabaab"
    "bhacbbaaaabbbdfbbbcabnaabbabaabcbaabgbabcabacbaaeefeeaabdbbbbaaabadbcbbddbaabcbcobffjbdbfffe"
    "hebfdfbbbbacaadbaabbddcaeefbacldambdbdbbdacggcbfdbdbjbdbeeabbbfebdbeebdbefbbbffbdbbbaaaebbfc"
    "ebbfebdbeebdbkbdfebdbeebdbmdlbgcdbbdndlfdbdfbbacbdbaabaeaabbbbbbbbbhndbffbdaadcabdcefgdfbdbe"
    "ebdbbcfbdfcbbdbeebdbeaebbhfbbbbbbdbbjjbfebdbeebdbefbbmbdbeebdbefdaaffdbfbbhaefbbbffbbbbdbbbb"
    "bbbdeabaabdbhbfbbdbbbffbdfhbbbbbbhbfhbkcbbddbhdhbbaaaabaabhbfaabdfbdbbaabaabcccabbaabbaaaaaa"
    "aabbaabccbdaaaabaabbbbbbfdcbebfbacababfbeadacaahbbfjbffddbbacdaifdbfhbbbbbbbaabbdbbbbbbaabdb"
    "acbbfbbdbdhiihbbbdbdlfbaambdbeebdbefbbbkbdbeebdbeccbbbaobccbbbbjebcbmdbagddbefdbfebdbeebdbqf"
    "fbfcabbbcaaaf.bbbbbbhbdbfbaabfdbbaabdbbpfdcbchbccbaacblddabcbbdbdbjbdbkbbbkbdbeebdbehdccfhdd"
    "bdbkembdbjbdbkbbmbdbeebdb";

constexpr std::string_view iq2_xxs_gaps =
    "abbbbbbfbdbbbffdbfbflhbfdn.dllbr.jzbfjbfbdljbflfbdlntbjxbr.drfdbfldbfbvxx..dj..rbfjhrlfdnflr"
    "hj.vj.xfldlt.p.f.hn..pbfr.bzd..p.t.rbfvphb.xh.vb...bbfrn.n.bt...rxl.v....v.zbffdbffhdjbfrr.b"
    "hdxhxhj.dfl.jpvj..h...dbfrd.x.pdj..d.frfdfb.jfxz.t..r...bbx..v.l.pjf.f..h..h..zfrx.d.n..d.d."
    "jd...hb.t.....d........fbft.b.bll..l..tbfdnr.j.f.hvtr.l...d...j..vflf.tv.n..f.xtj...j......x"
    ".r.....p.hv.d..v...r..........d.v";

constexpr std::string_view iq2_xs_gaps =
    "abbbbbbbbbbbbdbbbbbbbdbfbbbdbdbjbbbbbbbbbbfbbbdbffdbfrbbbdbfjbfdnhtbbbbbbbdbfbbbdbbdjbfrbbbd"
    "bfjbfjh.bbfndb.bxbbbbbbfdfbfflrhbbfr.bftrf.rdjbbbbbbbdbfbbbdbfhbbfrbbbdbfjbfrlbnbbdrr.jbbbdb"
    "fjbdblf.bbfr..blv.vbfbpltvd.t..p.pbbbbbbbfjbfrrjbfrfp.ft.hxdbfpb..b.bj.flp..hdfbjvtn..flxl.l"
    "dbtbbbbbbbdbfbbbbbbfdfbfrbbbdbfjbfrdphbfbnb..bbbbdbdbjbfrlpbflf.rjhvf.tbfrdhh.hjtfp.f..zbbbd"
    "bffdbfr.bbfdnb.z.d.xbbfjhrjrhf.vf.n.fvhlph.h.bjb....fxbfrlhltb...xn.dpn..xrd.r...j.z.x..l.hh"
    ".hbbbdbfhbbfrbvbbbbdrjf.lr.jbpfdbfbbnrpt.d.tt.l.bfpvjbvh...r.hfhjdbfrnpxt.b..vttdzff..l.lb.r"
    "...l.n.l..h.f.jbdbjh.t.tf.hdbdt.br.j.n.....nttjbd.vff..bb.tb.lp";

constexpr std::string_view iq2_s_gaps =
    "abbbbbbbbbbbbdbbbbbbbdbbbbbbbdbfddbbbbbbbbdbfbbbdbbbbdbdbfbbfbfbbbdbfhbbbbbdndddhhbbbbbbbdbb"
    "bbbbbbbbbbbbbfbbbbdbdbfbbbbbbbbbdbdbbbbbbbdbfbbbdbfjbbbbdndbdbfjbfrbbbdbbbbddbbbbbbbbdbfdhnb"
    "bfbbbdhdbdbfjhrjbhdbj.hlbbbbbbbdbbdbbbdbbbbbbbdbbddbdbfbbbbbbbbbbbbdbbbbbbbdbfbbbdbpbdbdfbfd"
    "fbpbfrbbbdbbbbdbdbbbbbbbdbfbbbdbfjbbbbbbbdbfbbbdbfjbfrdbdbfjbfrzbbbbbdbdhbbbdbfjbxbbbdbfjbfp"
    "vjfrn.nbbbdbbbbddbbfbbhfhdnbbfbbfhbbfbfjbfrhldbdfxbpdbbbbdbdbfbbbdbfjbfrdbdbfjbfnd.bbfrp.ldf"
    "bpbfzrbbf..fvl.blbtbbbbbbbbbbbdbbbbbbbbbbbfbfdbdbfbbbdbbbbbbfbbbbbbbdbfbbbdbfjbfbbbffdbdbfjb"
    "xbbbbbbbbbbbbdbbbbbbbdbfbbbdbfjbbbbbbbdbfbbbdbfhbbfrbbbdbfjbfrvfbdbbbbdbfbbbdbflfrbbbdbfjbfr"
    "nnbfr..bbbbdbbbbbbbdbbbbbbbdbfbbbdbpbbbbbbbdbfbbbdbfjbfrdbdbfjbfpb.bbbbbbbbdbfbbbdbfjbfrbbbd"
    "bfjbfr.bbfnd..bbbbdbfjbfhj.bbfr..bp.ptdbbdbbbdbfdbdbflfrbbbdbfjbfrpnfrn.fhdbdbfjbfr.bbfrhpnp"
    "..npbf.ntlz...f.rhbbbdbdbdfbfbbbdhdfbpbdbbbbdbfbbbdbpbfpbddbbpbf.tbbbbbbbdhbbbdbfjbfrbbbdbfj"
    "bfrhtbfpb..bdfbpbf.lhbxv.zvblrhbdbbbbffbbbdbfjbfrdfbpbfh.lbfr.xdbbbdbfjbfrnnbfr.pdh.fp.hbfnd"
    ".zb.hd....brdddhfbbf.lf.bv.hfldb.ddbpdbfr.hnfp...x.zp.x.tt.bbjbd.jt";

constexpr std::string_view iq3_xxs_gaps =
    "abbebdabgiybdbebgdcbgklhbbegbgbdjfndfabk.isteklbdfsp.ywtdbunpbebgbebbkaxbggb.ubebgg.hfbnimpk"
    "d.i.ndrsl..yn.fbgbebdci.ebbcbgg.adahbgfabmamtgd.rd.gnxtj.a..qbkw.bgbgbumefbnikb.abemupor..io"
    "sffl.a.eru.nutknbld..ytoapfq.d.e.kk.gnu..ycbn.xwwhfpw.en.fh.o.ckd.ihw...a.rn.xpbn.c.f.d.k.jf"
    "..r.g.k.w.nn.xbbarp.rj.p.aevmnu.gp.ebr..p";

constexpr std::string_view iq3_s_gaps =
    "aaacbaaabbbadfebcbbbebgccaaabdadccdbdgmdefadbacccdcdfcbbbmchfdcbgbcfdbmbdckdbcffcfojblbdefdb"
    "oekcbnqogbblbdemdtaabdabbbabgcbnbcifabcbdegcfgbnfbjcbadffcjcjgccacffadeqfkbebmbgdbdugcfgbo.m"
    "dcmb.abebgldqfhabbbabbbcbdabgbbcbmacbcbfcdccdcfgxccjbegbjdjcdbcdibebgfnkficgcdycgeimakmhbej."
    "bdtdmbkezgbbbcgbbebcbjfhbbgebmpjdbjfjblygdebdaibdfnhfedgqfdmgbkejjmss.fbmbk.idffdccggpjebbgf"
    "effdtbeedjeocflebebgd.ibrkaylbj.gyqtxekkfyfdfndcclfebbegi.ffijefmweaomelffcljl.jlsb..c.fbn.."
    "cbblbuppg.cvrfkefhleo..anoncytu.a.ob..adciblblfpgkob.bcdfcgqyxcnvdfex.pp.fw.m";

/// Returns where the entries end.
constexpr Word* fill(Word* entry, std::string_view gaps, Word base) {
  Word number = 0;
  for (const char gap : gaps) {
    number += gap == '.' ? 26 : gap - 'a';
    if (gap == '.') continue;
    for (Word i = 0, rest = number++; rest != 0; ++i, rest /= base) {
      *entry |= rest % base << (i % 4 * 8 + i / 4 * 4);
    }
    ++entry;
  }
  return entry;
}

constexpr Word sign_bits(Word signs) {
  return spread_bits(signs) << 3 | spread_bits(signs >> 4) << 7;
}

constexpr std::array<Word, codebook_words> all_codebooks() noexcept {
  std::array<Word, codebook_words> words{};
  Word* next = words.data();
  for (const auto gaps : {iq1_gaps, iq2_xxs_gaps, iq2_xs_gaps, iq2_s_gaps})
    next = fill(next, gaps, 3);
  for (const auto gaps : {iq3_xxs_gaps, iq3_s_gaps}) next = fill(next, gaps, 8);
  for (Word signs = 0; signs < 128; ++signs)
    *next++ = sign_bits(signs | std::popcount(signs) % 2 << 7);
  for (Word signs = 0; signs < 256; ++signs) *next++ = sign_bits(signs);
  return words;
}

}  // namespace

constinit const std::array<Word, codebook_words> codebooks = all_codebooks();

}  // namespace warploom::ir::blocks
