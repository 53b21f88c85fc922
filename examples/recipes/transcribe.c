/* Prints a line of tokens for each raw spectrogram on standard input, with a file that speech.py wrote.
 *
 *   transcribe MODEL.npu < spectrograms
 *
 * The entry `decode` takes the encoded audio, the tokens and the place of the last, and gives the next one's logits.
 */
#include "bound_job.h"

/* Start of transcript, English, transcribe, and no timestamps. */
static const int64_t kPrompt[] = {50258, 50259, 50359, 50363};
enum { kPromptLength = sizeof kPrompt / sizeof kPrompt[0], kEndOfText = 50257 };

static void decode(const BoundJob* decoder) {
  int64_t* tokens = decoder->inputs[1].data;
  int64_t* place = decoder->inputs[2].data;
  const float* logits = decoder->output.data;
  const int64_t room = (int64_t)(decoder->inputs[1].size_bytes / sizeof *tokens);
  for (int64_t index = 0; index < room; ++index) tokens[index] = index < kPromptLength ? kPrompt[index] : kEndOfText;
  for (*place = kPromptLength - 1; *place + 1 < room; ++*place) {
    check(npu_job_run(decoder->job));
    int64_t best = kEndOfText;
    for (int64_t token = 0; token < kEndOfText; ++token) best = logits[token] > logits[best] ? token : best;
    if (best == kEndOfText) break;
    tokens[*place + 1] = best;
    printf("%lld ", (long long)best);
  }
  printf("\n");
}

int main(int count, char** arguments) {
  require(count == 2, "usage: transcribe MODEL.npu < spectrograms");
  npu_model* model = NULL;
  npu_model* entries[2] = {NULL, NULL};
  check(npu_model_load(arguments[1], &model));
  check(npu_model_entry(model, "encode", &entries[0]));
  check(npu_model_entry(model, "decode", &entries[1]));
  BoundJob encoder = bind_job(entries[0]);
  BoundJob decoder = bind_job(entries[1]);
  require(encoder.input_count == 1 && decoder.input_count == 3 &&
              decoder.inputs[0].size_bytes == encoder.output.size_bytes &&
              decoder.output.size_bytes > kEndOfText * sizeof(float),
          "the model is not one that speech.py wrote");
  /* The decoder reads the encoder's output where it is. */
  npu_tensor_info audio;
  check(npu_model_input(entries[1], 0, &audio));
  check(npu_job_bind_input(decoder.job, 0, encoder.output.buffer, audio.dtype, audio.rank, audio.sizes));
  while (read_tensor(&encoder.inputs[0])) {
    check(npu_job_run(encoder.job));
    decode(&decoder);
  }
  free_job(&decoder);
  free_job(&encoder);
  npu_model_free(entries[1]);
  npu_model_free(entries[0]);
  npu_model_free(model);
  return 0;
}
