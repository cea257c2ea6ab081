// Turns the tokens of a job's replies into OpenAI's answer, whole or streamed.
#pragma once

#include <memory>

#include "engine/request.hpp"
#include "server/job.hpp"
#include "server/response.hpp"

namespace tegula::llm {

/// A request for each reply. One thread must run them all, and the model must outlive them. They are cancelled if the
/// responder has gone, or if one of them fails.
std::vector<Request> requests_for(const ServedModel& model, Job job, std::shared_ptr<Responder> responder);

}  // namespace tegula::llm
