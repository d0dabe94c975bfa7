// A stand-in for libnvidia-ml.so.1: two GPUs, the second with a MIG slice at index 2.
// The file named by NVML_STAND_IN holds one word that picks a fault.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, NO_DRIVER = 9, NO_FUNCTION = 13 };
enum { LOST = 15, MISMATCH = 18, SLICE = 99 };

static int is(const char *fault) {
  char word[32] = "";
  FILE *file = fopen(getenv("NVML_STAND_IN"), "r");
  if (!file) return 0;
  int found = fscanf(file, "%31s", word) == 1 && !strcmp(word, fault);
  fclose(file);
  return found;
}

int nvmlInitWithFlags(unsigned flags) {
  while (is("hang")) usleep(50000);
  if (is("crash")) abort();
  return is("no-driver") ? NO_DRIVER : is("mismatch") ? MISMATCH : OK;
}
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) {
  *gpu = index + 1;
  return index == 0 && is("lost") ? LOST : OK;
}
int nvmlDeviceGetUUID(long gpu, char *text, unsigned size) {
  snprintf(text, size, "%s-00000000-0000-0000-0000-%012ld", gpu == SLICE ? "MIG" : "GPU", gpu - 1);
  return OK;
}
int nvmlDeviceGetPciInfo_v3(long gpu, char *info) {
  strcpy(info + 36, gpu == 1 ? "00000000:1A:00.0" : "00010000:AF:00.0");  // the offset of busId
  return OK;
}
int nvmlDeviceGetMinorNumber(long gpu, unsigned *minor) {
  *minor = 2 - gpu;
  return gpu == 2 && is("lost-midway") ? LOST : OK;
}
int nvmlDeviceGetMemoryAffinity(long gpu, unsigned words, unsigned long *mask, unsigned scope) {
  if (is("old-driver")) return NO_FUNCTION;
  if (is("no-affinity")) return NOT_SUPPORTED;
  if (gpu == 2 && is("lost-midway")) return LOST;
  mask[0] = gpu == 1 ? 3 : 2;
  return OK;
}
int nvmlDeviceGetMigMode(long gpu, unsigned *current, unsigned *pending) {
  if (is("old-driver")) return NO_FUNCTION;
  *current = *pending = !is("no-mig");
  return gpu == 1 ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetMaxMigDeviceCount(long gpu, unsigned *count) { *count = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(long gpu, unsigned index, long *slice) {
  *slice = SLICE;
  if (is("mig-forbidden")) return NO_PERMISSION;
  return index == 2 && !is("no-slices") ? OK : NOT_FOUND;
}
