/* Classifies a photograph with an exported image model, such as the one that export_classifier.py writes.
 *
 *   classify MODEL.npu PHOTO.ppm LABELS.txt
 *
 * The model takes 8-bit pixels as [height, width, 3], and gives a probability for each class.
 */
#include <npu.h>
#include <stdio.h>
#include <stdlib.h>

#include "photographs.h"

int main(int count, char** arguments) {
  require(count == 4, "usage: classify MODEL.npu PHOTO.ppm LABELS.txt");
  npu_model* model = NULL;
  npu_job* job = NULL;
  check(npu_model_load(arguments[1], &model));
  check(npu_job_create(model, &job));

  npu_buffer* input = NULL;
  unsigned char* pixels = bind_photo(job, arguments[2], &input);

  npu_tensor_info info;
  check(npu_job_output(job, 0, &info));
  require(info.dtype == NPU_FLOAT32 && info.size_bytes > 0, "the model does not give probabilities");
  float* probabilities = malloc(info.size_bytes);
  npu_buffer* output = NULL;
  check(npu_buffer_import(probabilities, info.size_bytes, NPU_READ_WRITE, &output));
  check(npu_job_bind_output(job, 0, output));
  check(npu_job_run(job));

  size_t best = 0;
  for (size_t index = 1; index < info.size_bytes / sizeof(float); ++index) {
    if (probabilities[index] > probabilities[best]) best = index;
  }
  print_label(arguments[3], best, probabilities[best]);

  npu_buffer_free(output);
  npu_buffer_free(input);
  free(probabilities);
  free(pixels);
  npu_job_free(job);
  npu_model_free(model);
  return 0;
}
