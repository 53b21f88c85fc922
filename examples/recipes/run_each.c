/* Runs a model on each set of raw inputs that standard input has, and writes each raw output to standard output.
 *
 *   run_each MODEL.npu < inputs > outputs
 */
#include "bound_job.h"

int main(int count, char** arguments) {
  require(count == 2, "usage: run_each MODEL.npu < inputs > outputs");
  npu_model* model = NULL;
  check(npu_model_load(arguments[1], &model));
  BoundJob run = bind_job(model);
  require(run.input_count > 0, "the model has no inputs");
  while (read_tensor(&run.inputs[0])) {
    for (size_t index = 1; index < run.input_count; ++index) {
      require(read_tensor(&run.inputs[index]), "an input is missing");
    }
    check(npu_job_run(run.job));
    require(fwrite(run.output.data, run.output.size_bytes, 1, stdout) == 1, "the output cannot be written");
  }
  free_job(&run);
  npu_model_free(model);
  return 0;
}
