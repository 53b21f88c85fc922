/* How the C examples read a photograph, and name what is in it. */
#ifndef EXAMPLES_PHOTOGRAPHS_H_
#define EXAMPLES_PHOTOGRAPHS_H_

#include "check.h"

enum { kMaxSide = 16384 };

static inline int64_t read_number(FILE* file) {
  char digits[8];
  return fscanf(file, "%7s", digits) == 1 ? strtol(digits, NULL, 10) : 0;
}

/* A binary PPM with no comments. */
static inline unsigned char* read_photo(const char* path, int64_t sizes[3]) {
  FILE* file = fopen(path, "rb");
  require(file != NULL && fgetc(file) == 'P' && fgetc(file) == '6', "the photograph is missing, or is not a PPM file");
  sizes[1] = read_number(file);
  sizes[0] = read_number(file);
  sizes[2] = 3;
  require(sizes[0] > 0 && sizes[0] <= kMaxSide && sizes[1] > 0 && sizes[1] <= kMaxSide && read_number(file) == 255 &&
              fgetc(file) != EOF,
          "the photograph is too large, or does not have 8-bit samples");
  const size_t count = sizes[0] * sizes[1] * 3;
  unsigned char* pixels = malloc(count);
  require(pixels != NULL && fread(pixels, 1, count, file) == count, "the photograph is truncated");
  fclose(file);
  return pixels;
}

static inline void print_label(const char* path, size_t index, float probability) {
  char line[1024];
  FILE* file = fopen(path, "r");
  require(file != NULL, "the labels are missing");
  for (size_t count = 0; count <= index; ++count) require(fgets(line, sizeof line, file) != NULL, "a label is missing");
  fclose(file);
  printf("%.1f%% %s", 100 * probability, line);
}

/* Binds the photograph as the job's only input. The caller frees the buffer, and then the pixels. */
static inline unsigned char* bind_photo(npu_job* job, const char* path, npu_buffer** buffer) {
  int64_t sizes[3];
  unsigned char* pixels = read_photo(path, sizes);
  check(npu_buffer_import(pixels, sizes[0] * sizes[1] * 3, NPU_READ_ONLY, buffer));
  check(npu_job_bind_input(job, 0, *buffer, NPU_UINT8, 3, sizes));
  return pixels;
}

#endif
