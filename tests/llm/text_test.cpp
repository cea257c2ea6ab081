// Decoding a stream of bytes, and which text a template marks as a message's.
#include <gtest/gtest.h>

#include "jinja/template.hpp"
#include "text/unicode.hpp"

namespace tegula::llm {
namespace {

TEST(Utf8Stream, HoldsBackPartOfACharacter) {
  Utf8Stream stream;
  EXPECT_EQ(stream.push("\xF0\x9F\x98"), "");
  EXPECT_EQ(stream.push("\xB8"), "\U0001F638");
  EXPECT_EQ(stream.finish(), "");
  EXPECT_EQ(stream.push("a\xF0\x9F\x98"), "a");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

TEST(Utf8Stream, ReplacesWhatCannotBecomeACharacter) {
  EXPECT_EQ(Utf8Stream().push("\xF0\x9F!"), "\uFFFD!");
  EXPECT_EQ(Utf8Stream().push("\xE2\x82\xC3\xA9"), "\uFFFD\u00E9");
  EXPECT_EQ(Utf8Stream().push("\xC0\x80"), "\uFFFD\uFFFD");            // overlong
  EXPECT_EQ(Utf8Stream().push("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");  // a surrogate
  EXPECT_EQ(Utf8Stream().push("\xF4\x90"), "\uFFFD\uFFFD");            // past U+10FFFF
  EXPECT_EQ(Utf8Stream().push("\xE0\xA0\x80\xF4\x8F\xBF\xBF"), "\u0800\U0010FFFF");
}

TEST(Template, KeepsAMessageMarkedThroughEveryOperationOnStrings) {
  for (const std::string expression :
       {"m", "m + ''", "'' ~ m", "(' ' + m) | trim", "('x' + m).lstrip('x')", "('x' + m)[1:]", "m[::-1][::-1]",
        "(m + ',x').split(',')[0]", "m | list | join", "'x'.replace('x', m)", "{'k': m}.k | string",
        "(m | tojson)[1:-1]", "([m] | string)[2:-2]", "m | upper | lower", "{m: 1} | first", "({m: 1} | tojson)[2:5]",
        "[m] | map('trim') | join", "m | indent", "m.split()[0]"}) {
    const jinja::Template quoting("<{{ " + expression + " }}>", "test");
    const MarkedText text = quoting.render({{"m", MarkedText::from_message("abc")}});
    ASSERT_EQ(text.bytes(), "<abc>") << expression;
    for (std::size_t i = 0; i < 5; ++i) EXPECT_EQ(text.touches_message(i, i + 1), i >= 1 && i <= 3) << expression;
  }
}

}  // namespace
}  // namespace tegula::llm
