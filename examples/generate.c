/* Continues a list of token IDs with the likeliest token, again and again, with neither Python nor PyTorch.
 *
 *   npu compile HuggingFaceTB/SmolLM2-135M-Instruct --weights int8 -o smollm.npu
 *   generate smollm.npu COUNT TOKEN...
 */
#include <npu.h>

#include "check.h"

/* A prompt is given in pieces, since the memory that a run takes grows with its tokens. */
enum { kPieceTokens = 256 };

static int64_t tokens[kPieceTokens];

static int64_t number(const char* text) {
  char* end = NULL;
  const long long value = strtoll(text, &end, 10);
  require(end != text && *end == '\0', "the count and the tokens must be whole numbers");
  return value;
}

static npu_job* job_of(npu_model* model, const char* name, npu_buffer* logits) {
  npu_model* entry = NULL;
  npu_job* job = NULL;
  check(npu_model_entry(model, name, &entry));
  check(npu_job_create(entry, &job));
  check(npu_job_bind_output(job, 0, logits));
  npu_model_free(entry);
  return job;
}

static int64_t vocabulary_of(npu_model* model) {
  npu_model* entry = NULL;
  npu_tensor_info logits;
  check(npu_model_entry(model, "decode", &entry));
  check(npu_model_output(entry, 0, &logits));
  npu_model_free(entry);
  return logits.sizes[1];
}

/* Appends tokens to the model's cache. It fails, and appends none, if one is unknown or the context is full. */
static void append(npu_job* job, npu_buffer* input, int64_t count) {
  const int64_t sizes[] = {1, count};
  check(npu_job_bind_input(job, 0, input, NPU_INT64, 2, sizes));
  check(npu_job_run(job));
}

int main(int count, char** arguments) {
  require(count >= 4, "usage: generate MODEL.npu COUNT TOKEN...");
  const int64_t wanted = number(arguments[2]);
  npu_model* model = NULL;
  check(npu_model_load(arguments[1], &model));
  const int64_t vocabulary = vocabulary_of(model);
  float* logits = malloc(vocabulary * sizeof *logits);
  require(logits != NULL, "there is no memory for the logits");

  npu_buffer* input = NULL;
  npu_buffer* output = NULL;
  check(npu_buffer_import(tokens, sizeof tokens, NPU_READ_ONLY, &input));
  check(npu_buffer_import(logits, vocabulary * sizeof *logits, NPU_READ_WRITE, &output));
  npu_job* prefill = job_of(model, "prefill", output);
  npu_job* decode = job_of(model, "decode", output);

  for (int next = 3; next < count;) {
    int64_t held = 0;
    while (held < kPieceTokens && next < count) tokens[held++] = number(arguments[next++]);
    append(prefill, input, held);
  }
  for (int64_t made = 0; made < wanted; ++made) {
    if (made > 0) append(decode, input, 1);
    tokens[0] = 0;
    for (int64_t token = 1; token < vocabulary; ++token) {
      if (logits[token] > logits[tokens[0]]) tokens[0] = token;
    }
    printf("%lld\n", (long long)tokens[0]);
    fflush(stdout);
  }

  npu_job_free(decode);
  npu_job_free(prefill);
  npu_buffer_free(output);
  npu_buffer_free(input);
  npu_model_free(model);
  free(logits);
  return 0;
}
