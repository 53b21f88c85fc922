/* Prints the most bytes a second that this host reads from memory, with THREADS threads of 1 to 16 streams each.
 *
 *   bandwidth THREADS
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

typedef long long Line __attribute__((vector_size(64)));
enum { kLines = 16 << 20, kMostThreads = 256, kAheadLines = 16 };

static Line* memory;
static long threads;
static long streams;

static void* read_share(void* thread) {
  const long length = kLines / threads / streams;
  const Line* first = memory + (long)thread * streams * length;
  Line sum = {0};
  for (long line = 0; line < length; ++line) {
    for (long stream = 0; stream < streams; ++stream) {
      __builtin_prefetch(first + stream * length + line + kAheadLines);
      sum += first[stream * length + line];
    }
  }
  volatile Line kept = sum;
  (void)kept;
  return NULL;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int count, char** arguments) {
  threads = count == 2 ? strtol(arguments[1], NULL, 10) : 0;
  memory = aligned_alloc(2 << 20, sizeof(Line) * kLines);
  if (threads < 1 || threads > kMostThreads || memory == NULL) return 1;
  madvise(memory, sizeof(Line) * kLines, MADV_HUGEPAGE);
  memset(memory, 1, sizeof(Line) * kLines);
  double least = 1e9;
  for (int round = 0; round < 5; ++round) {
    pthread_t readers[kMostThreads];
    streams = 1 << round;
    const double start = now();
    for (long thread = 0; thread < threads; ++thread) pthread_create(&readers[thread], NULL, read_share, (void*)thread);
    for (long thread = 0; thread < threads; ++thread) pthread_join(readers[thread], NULL);
    const double seconds = now() - start;
    if (seconds < least) least = seconds;
  }
  printf("%.0f\n", (double)sizeof(Line) * kLines / least);
  return 0;
}
