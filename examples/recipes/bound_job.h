/* A job for a model of fixed sizes, with memory of its own for each input and for its one output. */
#ifndef EXAMPLES_RECIPES_BOUND_JOB_H_
#define EXAMPLES_RECIPES_BOUND_JOB_H_

#include <npu.h>
#include <stdio.h>
#include <stdlib.h>

#include "../check.h"

enum { kMaxInputs = 4 };

typedef struct {
  void* data;
  size_t size_bytes;
  npu_buffer* buffer;
} Tensor;

typedef struct {
  npu_job* job;
  size_t input_count;
  Tensor inputs[kMaxInputs];
  Tensor output;
} BoundJob;

static inline Tensor allocate(const npu_tensor_info* info) {
  require(info->size_bytes > 0, "the model's sizes are not fixed");
  Tensor tensor = {calloc(1, info->size_bytes), info->size_bytes, NULL};
  require(tensor.data != NULL, "there is no memory");
  check(npu_buffer_import(tensor.data, tensor.size_bytes, NPU_READ_WRITE, &tensor.buffer));
  return tensor;
}

static inline BoundJob bind_job(npu_model* model) {
  BoundJob bound = {.input_count = npu_model_input_count(model)};
  require(bound.input_count <= kMaxInputs && npu_model_output_count(model) == 1, "the model has too many tensors");
  check(npu_job_create(model, &bound.job));
  npu_tensor_info info;
  for (size_t index = 0; index < bound.input_count; ++index) {
    check(npu_model_input(model, index, &info));
    bound.inputs[index] = allocate(&info);
    check(npu_job_bind_input(bound.job, index, bound.inputs[index].buffer, info.dtype, info.rank, info.sizes));
  }
  check(npu_job_output(bound.job, 0, &info));
  bound.output = allocate(&info);
  check(npu_job_bind_output(bound.job, 0, bound.output.buffer));
  return bound;
}

static inline void free_job(BoundJob* bound) {
  npu_job_free(bound->job);
  for (size_t index = 0; index <= bound->input_count; ++index) {
    Tensor* tensor = index < bound->input_count ? &bound->inputs[index] : &bound->output;
    npu_buffer_free(tensor->buffer);
    free(tensor->data);
  }
}

/* Whether standard input had more. It may end only between tensors. */
static inline int read_tensor(const Tensor* tensor) {
  const size_t count = fread(tensor->data, 1, tensor->size_bytes, stdin);
  require(count == 0 || count == tensor->size_bytes, "the input is cut short");
  return count > 0;
}

#endif
