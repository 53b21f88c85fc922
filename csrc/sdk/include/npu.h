/* Runs .npu files, with no Python and no PyTorch.
 *
 * A function that fails returns why, changes none of its results, and leaves a message for npu_last_error(). Every
 * function may be called from any thread, but one job may be used by one thread at a time. Objects may be freed in any
 * order, also while their runs are queued, and freeing NULL does nothing. Tensors are row-major with no gaps.
 * The device starts at its first use, reading the TORCH_NPU_ variables. It does not survive fork().
 */
#ifndef NPU_H_
#define NPU_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define NPU_API __attribute__((visibility("default")))
#define NPU_MAX_RANK 64
#define NPU_WAIT_FOREVER (-1)

typedef enum npu_status {
  NPU_OK = 0,
  NPU_ERROR_INVALID_ARGUMENT = 1,
  NPU_ERROR_IO = 2,
  NPU_ERROR_BAD_FILE = 3,
  NPU_ERROR_NEWER_FILE = 4,
  NPU_ERROR_OUT_OF_MEMORY = 5,
  NPU_ERROR_FAULT = 6, /* A run stopped, as at an index out of range. What it writes, the state too, is undefined. */
  NPU_ERROR_TIMEOUT = 7,
  NPU_ERROR_INTERNAL = 8,
  NPU_ERROR_CANCELLED = 9
} npu_status;

typedef enum npu_dtype {
  NPU_BOOL = 0,
  NPU_UINT8 = 1,
  NPU_INT8 = 2,
  NPU_INT16 = 3,
  NPU_INT32 = 4,
  NPU_INT64 = 5,
  NPU_FLOAT16 = 6,
  NPU_BFLOAT16 = 7,
  NPU_FLOAT32 = 8,
  NPU_FLOAT64 = 9
} npu_dtype;

typedef enum npu_access { NPU_READ_ONLY = 0, NPU_READ_WRITE = 1 } npu_access;

typedef struct npu_tensor_info {
  const char* name; /* Valid as long as the model, or a job of it. */
  npu_dtype dtype;
  npu_access access; /* What its buffer needs. Some models update an input in place. */
  size_t rank;
  int64_t sizes[NPU_MAX_RANK]; /* -1 where the inputs or the data decide. */
  int64_t size_bytes;          /* -1 if any size is. */
} npu_tensor_info;

typedef struct npu_model npu_model;   /* Weights and state, on the device. Its runs are in order. */
typedef struct npu_buffer npu_buffer; /* The caller's memory, which the device reads and writes in place. */
typedef struct npu_job npu_job;       /* A buffer for each input and output of a model. */
typedef struct npu_event npu_event;   /* The end of one run. */

/* Of the last failure on this thread. Valid until the next. */
NPU_API const char* npu_last_error(void);

/* Verifies the whole file, which is not needed afterwards. Weights of 16 MiB or more are mapped from it under a lease,
 * and copied when somebody opens it for writing. The exception is another user's file that this one cannot write, which
 * is mapped with no lease. If that is overwritten, later runs fail with NPU_ERROR_BAD_FILE, and one that the device has
 * already may give wrong results or raise SIGBUS. The guide to deployment has the other limits of a lease. */
NPU_API npu_status npu_model_load(const char* path, npu_model** model);
/* The same from a file's bytes, with any alignment. It copies the weights, so the memory is not needed afterwards. */
NPU_API npu_status npu_model_load_memory(const void* data, size_t size_bytes, npu_model** model);
NPU_API void npu_model_free(npu_model* model);

/* An entry is one function of a model, such as "encode" or "decode". All share its weights and state. */
NPU_API size_t npu_model_entry_count(const npu_model* model);
/* The name is valid as long as the model. */
NPU_API npu_status npu_model_entry_name(const npu_model* model, size_t index, const char** name);
/* Another handle to the same model, whose inputs, outputs and jobs are those of one entry. Free it as any other. The
 * runs of all the handles are in one order. A model with one entry needs no such handle. With several, the handle from
 * loading counts no inputs or outputs, and makes no job. */
NPU_API npu_status npu_model_entry(npu_model* model, const char* name, npu_model** entry);

NPU_API size_t npu_model_input_count(const npu_model* model);
NPU_API size_t npu_model_output_count(const npu_model* model);
NPU_API npu_status npu_model_input(const npu_model* model, size_t index, npu_tensor_info* info);
NPU_API npu_status npu_model_output(const npu_model* model, size_t index, npu_tensor_info* info);
/* By its name in npu_tensor_info, or by the key or field alone: "logits" for output['logits'] or output.logits. */
NPU_API npu_status npu_model_find_output(const npu_model* model, const char* name, size_t* index);
/* Gives the state, such as a key-value cache, the values that it had in the file, after the runs that are queued. */
NPU_API npu_status npu_model_reset(npu_model* model);
/* Starts the model's random numbers again from this seed, after the runs that are queued. A reset gives the seed 0. */
NPU_API npu_status npu_model_seed(npu_model* model, uint64_t seed);

/* The memory must be aligned for its elements, and stay until npu_buffer_free returns. Leave it alone during a run. */
NPU_API npu_status npu_buffer_import(void* data, size_t size_bytes, npu_access access, npu_buffer** buffer);
/* Waits for the runs that use it, so cancel any whose fence will not come. A job that is still bound to it can no
 * longer run. */
NPU_API void npu_buffer_free(npu_buffer* buffer);

NPU_API npu_status npu_job_create(npu_model* model, npu_job** job);
NPU_API void npu_job_free(npu_job* job);
/* The tensor starts at the buffer's first byte. Binding does not affect runs that are queued. */
NPU_API npu_status npu_job_bind_input(npu_job* job, size_t index, npu_buffer* buffer, npu_dtype dtype, size_t rank,
                                      const int64_t* sizes);
/* With every size known, from the inputs, which must all be bound. An axis that the inputs decide may be gone, if the
 * model squeezes it out at a size of 1. A size that depends on the data, such as a count of detections, is given as
 * the greatest that it can be, and the output's buffer needs room for that. */
NPU_API npu_status npu_job_output(npu_job* job, size_t index, npu_tensor_info* info);
/* With the sizes that the job's last run gave. It waits for that run, and returns its failure if it had one. */
NPU_API npu_status npu_job_result(npu_job* job, size_t index, npu_tensor_info* info);
NPU_API npu_status npu_job_bind_output(npu_job* job, size_t index, npu_buffer* buffer);
/* A tensor that is written may overlap no other. */
NPU_API npu_status npu_job_run(npu_job* job);
NPU_API npu_status npu_job_run_async(npu_job* job, npu_event** event);
/* The run, and so the model's later ones, start once every fence is signalled. Its buffers are untouched until then.
 * A fence is a file descriptor that becomes readable, and stays so until the run starts: a sync_file, an eventfd or a
 * pipe. It is never read, and you may close yours at once. If it hangs up instead, the run fails with NPU_ERROR_IO. */
NPU_API npu_status npu_job_run_after(npu_job* job, size_t fence_count, const int* fences, npu_event** event);

/* A timeout of 0 only asks. A fault, or a queued run's failure to start, is returned by every wait for its run. If the
 * first wait is for a later run of the model, that event returns it too, from then on. */
NPU_API npu_status npu_event_wait(npu_event* event, int64_t timeout_ns);
/* Drops the run if the device does not have it yet. The device has at most two of a model's runs, and none that waits
 * for a fence. A dropped run has touched nothing, and a wait for it returns NPU_ERROR_CANCELLED. Others go on. */
NPU_API npu_status npu_event_cancel(npu_event* event);
/* A new fence, for you to poll and close, that is signalled when the run has ended in any way. npu_event_wait says
 * which. */
NPU_API npu_status npu_event_fence(npu_event* event, int* fence);
NPU_API void npu_event_free(npu_event* event);

#ifdef __cplusplus
}
#endif

#endif /* NPU_H_ */
