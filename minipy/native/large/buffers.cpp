// An allocator for NumPy that keeps freed large blocks for the next array of their size.
//
// The C library hands such blocks back to the system, and each page of the next array then costs a fault, which takes
// longer than the arithmetic on it.

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

namespace buffers {

constexpr size_t kLine = 64;  // vector loops are faster on data that starts on a cache line
constexpr size_t kSmallest = 64 << 10, kHuge = 4 << 20, kPage = 4096;
constexpr int kMostBlocks = 1024;

struct Header { void* start; size_t size; };  // lies just before the data
struct Block { void* data; size_t size; };

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
Block idle[kMostBlocks];  // the oldest first
int count = 0;
size_t idle_bytes = 0, limit = 0;
bool huge_pages = false;

void lock() { pthread_mutex_lock(&mutex); }
void unlock() { pthread_mutex_unlock(&mutex); }
Header& header(void* data) { return ((Header*)data)[-1]; }

// Eight sizes to each doubling, so that arrays whose lengths vary a little share blocks.
size_t rounded(size_t size) {
  if (size < kSmallest || size > limit) return size;
  const size_t step = size_t(1) << (60 - __builtin_clzll(size));
  return (size + step - 1) & -step;
}

void* remove(int k) {
  void* data = idle[k].data;
  idle_bytes -= idle[k].size;
  memmove(idle + k, idle + k + 1, (--count - k) * sizeof(Block));
  return data;
}

// Takes the block that was freed last, which is the likeliest to be in a cache.
void* reuse(size_t size) {
  void* data = nullptr;
  lock();
  for (int k = count - 1; k >= 0 && !data; --k) {
    if (idle[k].size == size) data = remove(k);
  }
  unlock();
  return data;
}

void drain() {
  lock();
  while (count) free(header(remove(count - 1)).start);
  unlock();
}

void* obtain(size_t wanted, bool zeroed) {
  const size_t size = rounded(wanted), padded = size + kLine + sizeof(Header);
  if (padded < size) return nullptr;
  if (void* data = size < kSmallest ? nullptr : reuse(size)) return zeroed ? memset(data, 0, wanted) : data;
  void* start = zeroed ? calloc(padded, 1) : malloc(padded);
  if (!start) {
    drain();
    if (!(start = zeroed ? calloc(padded, 1) : malloc(padded))) return nullptr;
  }
  void* data = (void*)((size_t(start) + sizeof(Header) + kLine - 1) & -kLine);
  header(data) = {start, size};
#ifdef MADV_HUGEPAGE
  if (huge_pages && size >= kHuge) madvise((void*)((size_t(data) + kPage - 1) & -kPage), size - kPage, MADV_HUGEPAGE);
#endif
  return data;
}

void release(void*, void* data, size_t) {
  if (!data) return;
  const size_t size = header(data).size;
  if (size < kSmallest || size > limit) return free(header(data).start);
  lock();
  while (count == kMostBlocks || idle_bytes + size > limit) free(header(remove(0)).start);
  idle[count++] = {data, size};
  idle_bytes += size;
  unlock();
}

void* resize(void*, void* data, size_t size) {
  void* moved = obtain(size, false);
  if (moved && data) {
    memcpy(moved, data, size < header(data).size ? size : header(data).size);
    release(nullptr, data, 0);
  }
  return moved;
}

void* allocate(void*, size_t size) { return obtain(size, false); }
void* allocate_zeros(void*, size_t n, size_t size) {
  return __builtin_mul_overflow(n, size, &n) ? nullptr : obtain(n, true);
}

// Laid out as NumPy's `PyDataMem_Handler`.
struct Handler {
  char name[127];
  unsigned char version;
  void* context;
  void* (*allocate)(void*, size_t);
  void* (*allocate_zeros)(void*, size_t, size_t);
  void* (*resize)(void*, void*, size_t);
  void (*release)(void*, void*, size_t);
} handler = {"minipy", 1, nullptr, allocate, allocate_zeros, resize, release};

// A child that kept the blocks would make each write to them, its own or its parent's, copy a page.
void after_fork_in_child() {
  unlock();
  drain();
}

}  // namespace buffers

extern "C" const char* minipy_handler_name() { return "mem_handler"; }  // a capsule's name must outlive every array
extern "C" void minipy_drain() { buffers::drain(); }
extern "C" size_t minipy_idle_bytes() { return buffers::idle_bytes; }

extern "C" void* minipy_handler(size_t limit, size_t huge_pages) {
  buffers::limit = limit, buffers::huge_pages = huge_pages;
  pthread_atfork(buffers::lock, buffers::unlock, buffers::after_fork_in_child);
  return &buffers::handler;
}
