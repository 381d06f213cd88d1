// Runs a sweep, a tile at a time. It follows products.h and, with NARROWS, bounds.h. cpu_tiles.py writes the arguments.

#include <pthread.h>

extern "C" int posix_memalign(void**, size_t, size_t);
extern "C" void free(void*);

typedef void (*Kernel)(i64* table, const i64* arguments, i64 chunk);

namespace {

// Returns memory that the thread keeps until it ends, or null. Fresh pages for each chunk would cost more than its work.
char* own_memory(i64 size) {
  static pthread_key_t key;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  static bool has_key;
  pthread_once(&once, [] { has_key = !pthread_key_create(&key, free); });
  void* block = has_key ? pthread_getspecific(key) : nullptr;
  if (has_key && (!block || *(i64*)block < size)) {
    free(block);
    if (posix_memalign(&block, kHeader, kHeader + size)) block = nullptr;
    else *(i64*)block = size;
    pthread_setspecific(key, block);
  }
  return block ? (char*)block + kHeader : nullptr;
}

// A count of words, and then those.
struct List {
  i64 *begin, *end;
  explicit List(i64*& next) : begin(next + 1), end(begin + *next) { next = end; }

  // For a list of steps, each of which is its kernel, its count of arguments, and those.
  void run(i64* table) const {
    for (const i64* step = begin; step != end; step += 2 + step[1]) ((Kernel)step[0])(table, step + 2, 0);
  }
};

// `widths` has the places in the two lists of steps, counted from the first, that hold the count of columns.
struct Tile {
  List ahead, behind, widths, lines;
  explicit Tile(i64*& next) : ahead(next), behind(next), widths(next), lines(next) {}

  void set_width(i64 width) const {
    for (const i64* place = widths.begin; place != widths.end; ++place) ahead.begin[*place] = width;
  }

  // Does a tile, in part if that can be proved enough. After one failure, the chunk no longer `narrows`.
  void run(i64* table, i64 rows, i64 columns, bool& narrows) const {
#ifdef NARROWS
    const i64 count = (lines.end - lines.begin) * sizeof(i64) / sizeof(Line);
    Bounds bounds[count + 1];
    const Proof proof = {(const Line*)lines.begin, count, rows, columns, bounds};
    if (const i64 width = narrows && count ? proof.guess(table) : columns; width < columns) {
      set_width(width);
      ahead.run(table);
      if ((narrows = proof.holds(table, width, nullptr, false))) return behind.run(table);
      table[0] = 0;  // whatever the guards said, they said it of wrong values
    }
    set_width(columns);
#endif
    ahead.run(table);
    behind.run(table);
  }
};

struct Sweep { i64 rows, columns, height, parts, own_size, words, rank, windows, batch[1]; };
struct Window { Place place; i64 part, strides[1]; };  // a stride for each axis of the batch, and one for the rows

}  // namespace

// Does the tiles of one part of one batch. They have a table of their own: the flag, their memory, and the windows.
extern "C" void minipy_sweep(i64* table, const Sweep* sweep, i64 chunk) {
  const i64 part = chunk % sweep->parts, rank = sweep->rank, *batch = sweep->batch, *next = batch + rank;
  i64 own[2 + sweep->windows], advance[sweep->windows];
  own[0] = 0, own[1] = i64(own_memory(sweep->own_size + sweep->words * sizeof(i64)));
  if (!own[1]) { table[0] = 1; return; }  // as if a guard had failed: the eager call then finds memory or raises
  for (i64 w = 0; w < sweep->windows; ++w, next += 4 + rank) {
    const Window& window = *(const Window*)next;
    const i64* strides = next + 3;
    char* start = window.place.in(table) + part * (window.part + sweep->height * strides[rank]);
    for (i64 axis = rank - 1, rest = chunk / sweep->parts; axis >= 0; rest /= batch[axis--]) {
      start += rest % batch[axis] * strides[axis];
    }
    __builtin_memset(start, 0, window.part);
    own[2 + w] = i64(start), advance[w] = sweep->parts * sweep->height * strides[rank];
  }
  // The steps are copied, since narrowing writes to them.
  i64* copy = (i64*)__builtin_memcpy((char*)own[1] + sweep->own_size, next, sweep->words * sizeof(i64));
  const List first(copy);
  const Tile full(copy), last(copy);
  first.run(own);
  bool narrows = true;
  for (i64 row = part * sweep->height; row < sweep->rows && !own[0]; row += sweep->parts * sweep->height) {
    const i64 rows = least(sweep->height, sweep->rows - row);
    (rows == sweep->height ? full : last).run(own, rows, sweep->columns, narrows);
    for (i64 w = 0; w < sweep->windows; ++w) own[2 + w] += advance[w];
  }
  if (own[0]) table[0] = 1;
}
