// WGMMA names every accumulator register, so each width needs an operand list of its own. Each here extends
// the one before. Operands 0 to 2 are the two tiles and whether to add.
#pragma once

// clang-format off
#define KILN_NAMES_8 "%3,%4,%5,%6"
#define KILN_NAMES_16 KILN_NAMES_8 ",%7,%8,%9,%10"
#define KILN_NAMES_32 KILN_NAMES_16 ",%11,%12,%13,%14,%15,%16,%17,%18"
#define KILN_NAMES_48 KILN_NAMES_32 ",%19,%20,%21,%22,%23,%24,%25,%26"
#define KILN_NAMES_64 KILN_NAMES_48 ",%27,%28,%29,%30,%31,%32,%33,%34"
#define KILN_NAMES_80 KILN_NAMES_64 ",%35,%36,%37,%38,%39,%40,%41,%42"
#define KILN_NAMES_96 KILN_NAMES_80 ",%43,%44,%45,%46,%47,%48,%49,%50"
#define KILN_NAMES_112 KILN_NAMES_96 ",%51,%52,%53,%54,%55,%56,%57,%58"
#define KILN_NAMES_128 KILN_NAMES_112 ",%59,%60,%61,%62,%63,%64,%65,%66"
#define KILN_NAMES_144 KILN_NAMES_128 ",%67,%68,%69,%70,%71,%72,%73,%74"
#define KILN_NAMES_160 KILN_NAMES_144 ",%75,%76,%77,%78,%79,%80,%81,%82"
#define KILN_NAMES_176 KILN_NAMES_160 ",%83,%84,%85,%86,%87,%88,%89,%90"
#define KILN_NAMES_192 KILN_NAMES_176 ",%91,%92,%93,%94,%95,%96,%97,%98"
#define KILN_NAMES_208 KILN_NAMES_192 ",%99,%100,%101,%102,%103,%104,%105,%106"
#define KILN_NAMES_224 KILN_NAMES_208 ",%107,%108,%109,%110,%111,%112,%113,%114"
#define KILN_NAMES_240 KILN_NAMES_224 ",%115,%116,%117,%118,%119,%120,%121,%122"
#define KILN_NAMES_256 KILN_NAMES_240 ",%123,%124,%125,%126,%127,%128,%129,%130"

#define KILN_FOUR(c, i) c(sums[i]), c(sums[i + 1]), c(sums[i + 2]), c(sums[i + 3])
#define KILN_SUMS_8(c) KILN_FOUR(c, 0)
#define KILN_SUMS_16(c) KILN_SUMS_8(c), KILN_FOUR(c, 4)
#define KILN_SUMS_32(c) KILN_SUMS_16(c), KILN_FOUR(c, 8), KILN_FOUR(c, 12)
#define KILN_SUMS_48(c) KILN_SUMS_32(c), KILN_FOUR(c, 16), KILN_FOUR(c, 20)
#define KILN_SUMS_64(c) KILN_SUMS_48(c), KILN_FOUR(c, 24), KILN_FOUR(c, 28)
#define KILN_SUMS_80(c) KILN_SUMS_64(c), KILN_FOUR(c, 32), KILN_FOUR(c, 36)
#define KILN_SUMS_96(c) KILN_SUMS_80(c), KILN_FOUR(c, 40), KILN_FOUR(c, 44)
#define KILN_SUMS_112(c) KILN_SUMS_96(c), KILN_FOUR(c, 48), KILN_FOUR(c, 52)
#define KILN_SUMS_128(c) KILN_SUMS_112(c), KILN_FOUR(c, 56), KILN_FOUR(c, 60)
#define KILN_SUMS_144(c) KILN_SUMS_128(c), KILN_FOUR(c, 64), KILN_FOUR(c, 68)
#define KILN_SUMS_160(c) KILN_SUMS_144(c), KILN_FOUR(c, 72), KILN_FOUR(c, 76)
#define KILN_SUMS_176(c) KILN_SUMS_160(c), KILN_FOUR(c, 80), KILN_FOUR(c, 84)
#define KILN_SUMS_192(c) KILN_SUMS_176(c), KILN_FOUR(c, 88), KILN_FOUR(c, 92)
#define KILN_SUMS_208(c) KILN_SUMS_192(c), KILN_FOUR(c, 96), KILN_FOUR(c, 100)
#define KILN_SUMS_224(c) KILN_SUMS_208(c), KILN_FOUR(c, 104), KILN_FOUR(c, 108)
#define KILN_SUMS_240(c) KILN_SUMS_224(c), KILN_FOUR(c, 112), KILN_FOUR(c, 116)
#define KILN_SUMS_256(c) KILN_SUMS_240(c), KILN_FOUR(c, 120), KILN_FOUR(c, 124)

#define KILN_EACH_WIDTH(X, ...) \
  X(8, __VA_ARGS__) X(16, __VA_ARGS__) X(32, __VA_ARGS__) X(48, __VA_ARGS__) X(64, __VA_ARGS__) \
  X(80, __VA_ARGS__) X(96, __VA_ARGS__) X(112, __VA_ARGS__) X(128, __VA_ARGS__) X(144, __VA_ARGS__) \
  X(160, __VA_ARGS__) X(176, __VA_ARGS__) X(192, __VA_ARGS__) X(208, __VA_ARGS__) X(224, __VA_ARGS__) \
  X(240, __VA_ARGS__) X(256, __VA_ARGS__)
// clang-format on
