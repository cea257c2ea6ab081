// A chat request's messages and tools, as the variables that a chat template expects.
#pragma once

#include "jinja/value.hpp"
#include "model/json.hpp"
#include "text/chat_template.hpp"

namespace tegula::llm {

/// `given` is the same request, with its members in order. All of the client's text is marked as a message's. It throws
/// a JsonError for what it cannot pass on.
jinja::Members template_variables(const Json& request, const jinja::Members& given, bool offers_tools);

/// Refuses a message's content, name or calls if the template would leave them out of this conversation.
void refuse_omitted(const Json& request, jinja::Members variables, const ChatTemplate& chat_template, bool omits_calls);

/// Refuses a member that is neither null nor in one of the lists.
void allow_only(const Json& object, std::initializer_list<std::string_view> names,
                std::initializer_list<std::string_view> more = {});

}  // namespace tegula::llm
