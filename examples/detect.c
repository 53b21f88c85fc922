/* Lists the objects in a photograph, with a model such as the one that export_detector.py writes.
 *
 *   detect MODEL.npu PHOTO.ppm LABELS.txt
 *
 * The photograph decides how many rows the model gives, so their number is known only after the run.
 */
#include "photographs.h"

typedef struct {
  float left, top, right, bottom, probability, label;
} box;

int main(int count, char** arguments) {
  require(count == 4, "usage: detect MODEL.npu PHOTO.ppm LABELS.txt");
  npu_model* detector = NULL;
  check(npu_model_load(arguments[1], &detector));
  npu_job* job = NULL;
  check(npu_job_create(detector, &job));
  npu_model_free(detector); /* The job keeps it. */
  npu_buffer* photo = NULL;
  unsigned char* pixels = bind_photo(job, arguments[2], &photo);

  npu_tensor_info most;
  check(npu_job_output(job, 0, &most));
  require(most.dtype == NPU_FLOAT32 && most.rank == 2 && most.sizes[1] == 6, "the model does not give boxes");
  box* boxes = malloc(most.size_bytes);
  npu_buffer* rows = NULL;
  check(npu_buffer_import(boxes, most.size_bytes, NPU_READ_WRITE, &rows));
  check(npu_job_bind_output(job, 0, rows));
  check(npu_job_run(job));

  npu_tensor_info kept;
  check(npu_job_result(job, 0, &kept));
  for (const box* found = boxes; found < boxes + kept.sizes[0]; ++found) {
    printf("(%.0f, %.0f) to (%.0f, %.0f): ", found->left, found->top, found->right, found->bottom);
    print_label(arguments[3], (size_t)found->label, found->probability);
  }

  npu_job_free(job);
  npu_buffer_free(rows);
  npu_buffer_free(photo);
  free(boxes);
  free(pixels);
  return 0;
}
