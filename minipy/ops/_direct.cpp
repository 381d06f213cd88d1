// The stages of a convolution and of its two cotangents. _direct.py describes them, and makes the `Layout`.

// The target's points with one remainder by the stride, and the entries of a filter that reach them.
struct Phase {
  Walk rows, targets;    // the same points, in the staged source and in the target
  Walk room;             // how many points are left in the line, from each
  Walk terms;            // the entries in the staged source, in the order of a panel's rows
  Walk entries, packed;  // and in the order of the weight: there, and in a panel
};

// How the outer points and the lanes step through an array.
struct Steps {
  Walk outer;
  i64 lane;

  i64 at(i64 point, i64 panel) const { return outer[point] + panel * kPanel * lane; }
};

// How a chunk stages its own images, where they are not all staged beforehand.
struct Rounds { i64 images, at_once, image_size, parts_of_image; };

struct Layout {
  Staging staging;
  Rounds rounds;
  i64 staged_size, lanes, chained;
  Steps staged, weight, target, bias;
  i64 rows_at_once, panels_at_once, terms_at_once, shards, all_terms, phase_count;
  Phase phases[1];

  i64 outer() const { return staged.outer.size(); }
  i64 panels() const { return parts(lanes, kPanel); }
  i64 lanes_in(i64 panel) const { return least(kPanel, lanes - panel * kPanel); }
  // Past the staged source, the workspace has `all_terms` rows for each outer point and panel, once or in shards.
  T* panel(Call call, i64 point, i64 panel, i64 shard = 0) const {
    return call.workspace<T>() + staged_size + ((shard * outer() + point) * panels() + panel) * all_terms * kPanel;
  }
};

// Which part of the work a chunk does. Rows change slowest, so that a thread reads the images that it staged.
struct Part {
  i64 first_panel, last_panel, point, block;

  Part(const Layout& l, i64 panels_at_once, i64 chunk) {
    const i64 ranges = parts(l.panels(), panels_at_once);
    first_panel = chunk % ranges * panels_at_once, last_panel = least(first_panel + panels_at_once, l.panels());
    point = chunk / ranges % l.outer(), block = chunk / ranges / l.outer();
  }
};

// Copies between a panel's rows and the weight.
template <bool kToRows> static void exchange_weight(const Layout& l, T* weight, T* rows, i64 lanes) {
  for (const Phase* phase = l.phases; phase < l.phases + l.phase_count; ++phase) {
    for (i64 first = 0; first < phase->entries.size(); first += kTerms) {
      const i64 count = least(kTerms, phase->entries.size() - first);
      i64 entries[kTerms], packed[kTerms];
      phase->entries.fill(first, count, entries), phase->packed.fill(first, count, packed);
      exchange<kToRows>(weight, l.weight.lane, entries, rows, packed, lanes, count);
    }
  }
}

// Copies between rows of a panel and the target's points from `first`. Lanes that have no point become zero.
template <bool kToRows>
static OUTLINE void exchange_target(const Layout& l, const Phase& phase, i64 first, i64 count, T* target, T* rows,
                                    i64 lanes) {
  i64 places[kHeld], room[kHeld];
  const i64 step = l.target.lane;
  phase.targets.fill(first, count, places);
  if (kToRows && (lanes % kLanes || l.staging.by_lines)) clear(rows, count * kPanel);
  if (!l.staging.by_lines) return exchange<kToRows>(target, step, places, rows, Every<kPanel>(), lanes, count);
  phase.room.fill(first, count, room);
  for (i64 r = 0; r < count; ++r, rows += kPanel) {
    T* const line = target + places[r];
    const i64 length = least(lanes, room[r]);
    if (step == 1) copy_line(kToRows ? rows : line, kToRows ? line : rows, length);
    else for (i64 k = 0; k < length; ++k) kToRows ? rows[k] = line[k * step] : line[k * step] = rows[k];
  }
}

STAGE(pack) {
  const Layout& l = call.numbers<Layout>();
  const i64 point = chunk / l.panels(), panel = chunk % l.panels(), lanes = l.lanes_in(panel);
  T* const rows = l.panel(call, point, panel);
  if (lanes % kLanes) clear(rows, l.all_terms * kPanel);
  exchange_weight<true>(l, call.operand<T>(1) + l.weight.at(point, panel), rows, lanes);
}

// Sets a panel's row to the bias, or to zeros.
static void start_at_bias(Call call, const Layout& l, i64 point, i64 panel, i64 lanes, T* row) {
  ((Vector*)row)[0] = ((Vector*)row)[1] = Vector{};
  if (const T* bias = call.operand<T>(2)) {
    bias += l.bias.at(point, panel);
    for (i64 lane = 0; lane < lanes; ++lane) row[lane] = bias[lane * l.bias.lane];
  }
}

// Leaves the sum of each row in its first lane.
static void join_lanes(T* rows, i64 count, i64 lanes) {
  for (Vector* row = (Vector*)rows; count--; row += 2) *(T*)row = sum_of(lanes > kLanes ? row[0] + row[1] : row[0]);
}

// Calls `work(staged, first, stop)` for a chunk's images, a few at a time, which it stages in memory of its own.
template <class Work> static void in_rounds(Call call, const Layout& l, i64 chunk, const Work& work) {
  const Rounds& r = l.rounds;
  T* const room = allocate(r.at_once * r.image_size);
  if (!room) return call.starve();
  const i64 end = r.images * (chunk + 1) / l.shards;
  for (i64 first = r.images * chunk / l.shards; first < end; first += r.at_once) {
    const i64 stop = least(first + r.at_once, end);
    T* const staged = room - first * r.image_size;
    for (i64 part = first * r.parts_of_image; part < stop * r.parts_of_image; ++part) stage_part(call, part, staged);
    work(staged, first, stop);
  }
  free(room);
}

// Computes `count` rows of a phase, at most `rows_at_once`.
static OUTLINE void correlate_part(Call call, const T* staged, const Part& part, const Phase& phase, i64 first_row,
                                   i64 count) {
  const Layout& l = call.numbers<Layout>();
  const bool joins_lanes = !l.target.lane;
  alignas(64) T sums[kHeld * kPanel], bias[kPanel];
  i64 rows[kHeld], terms[kTerms];
  const i64 apart = joins_lanes ? 0 : l.rows_at_once * kPanel, total = phase.terms.size(), run = run_of(total);
  const auto sums_of = [&](i64 panel) { return sums + (panel - part.first_panel) * apart; };
  fill_tiles(phase.rows, first_row, count, rows);
  for (i64 first = 0; first < most(total, 1); first += run) {
    const i64 term_count = least(run, total - first);
    phase.terms.fill(first, term_count, terms);
    for (i64 panel = part.first_panel; panel < part.last_panel; ++panel) {
      const bool is_new = !first && !(joins_lanes && panel);
      if (is_new) start_at_bias(call, l, part.point, panel, joins_lanes ? 1 : l.lanes_in(panel), bias);
      const T* const left = staged + l.staged.at(part.point, panel);
      const T* const right = l.panel(call, part.point, panel) + phase.packed.start + first * kPanel;
      T* const out = sums_of(panel);
      multiply({left, rows, terms, term_count, right, is_new ? bias : out, out, bool(l.staged.lane), bool(l.chained)},
               count, l.lanes_in(panel));
    }
  }
  if (joins_lanes) join_lanes(sums, count, l.lanes);
  for (i64 panel = part.first_panel; panel < (joins_lanes ? 1 : part.last_panel); ++panel) {
    T* const target = call.result<T>() + l.target.at(part.point, panel);
    exchange_target<false>(l, phase, first_row, count, target, sums_of(panel), joins_lanes ? 1 : l.lanes_in(panel));
  }
}

STAGE(correlate) {
  const Layout& l = call.numbers<Layout>();
  const Part part(l, l.panels_at_once, chunk);
  for (const Phase* phase = l.phases; phase < l.phases + l.phase_count; ++phase) {
    const i64 first = part.block * l.rows_at_once, count = least(l.rows_at_once, phase->rows.size() - first);
    if (count > 0) correlate_part(call, call.workspace<T>(), part, *phase, first, count);
  }
}

STAGE(correlate_in_rounds) {
  const Layout& l = call.numbers<Layout>();
  in_rounds(call, l, chunk, [&](const T* staged, i64 first_image, i64 stop_image) {
    for (i64 k = 0; k < l.outer() * parts(l.panels(), l.panels_at_once); ++k) {
      for (const Phase* phase = l.phases; phase < l.phases + l.phase_count; ++phase) {
        const i64 per_image = phase->rows.size() / l.rounds.images, end = stop_image * per_image;
        for (i64 first = first_image * per_image; first < end; first += l.rows_at_once) {
          correlate_part(call, staged, Part(l, l.panels_at_once, k), *phase, first, least(l.rows_at_once, end - first));
        }
      }
    }
  });
}

// The same product with rows and terms changing places. It adds the target's points up to `end` to a shard of the sum.
static OUTLINE void match_part(Call call, const T* staged, i64 chunk, i64 shard, i64 begin, i64 end, bool is_new) {
  const Layout& l = call.numbers<Layout>();
  const Phase& phase = l.phases[0];
  const i64 ranges = parts(phase.terms.size(), l.terms_at_once), first_entry = chunk % ranges * l.terms_at_once;
  const i64 count = least(l.terms_at_once, phase.terms.size() - first_entry);
  const Part part(l, l.panels_at_once, chunk / ranges);
  alignas(64) T seeds[kTerms * kPanel];
  i64 rows[kHeld], terms[kTerms];
  fill_tiles(phase.terms, first_entry, count, rows);
  for (i64 first = begin, run = run_of(end - begin); first < end; first += run, is_new = false) {
    const i64 term_count = least(run, end - first);
    phase.rows.fill(first, term_count, terms);
    for (i64 panel = part.first_panel; panel < part.last_panel; ++panel) {
      const i64 lanes = l.lanes_in(panel);
      T* const g = call.operand<T>(0) + l.target.at(part.point, panel);
      exchange_target<true>(l, phase, first, term_count, g, seeds, lanes);
      T* const out = l.panel(call, part.point, panel, shard) + first_entry * kPanel;
      multiply({staged + l.staged.at(part.point, panel), rows, terms, term_count, seeds, is_new ? kZeros : out, out,
                bool(l.staged.lane), true}, count, lanes);
    }
  }
}

static i64 parts_of_shard(const Layout& l) {
  return l.outer() * parts(l.panels(), l.panels_at_once) * parts(l.phases[0].terms.size(), l.terms_at_once);
}

STAGE(match) {
  const Layout& l = call.numbers<Layout>();
  const i64 shard = chunk / parts_of_shard(l), begin = shard * l.rows_at_once;
  const i64 end = least(begin + l.rows_at_once, l.phases[0].rows.size());
  match_part(call, call.workspace<T>(), chunk, shard, begin, end, true);
}

STAGE(match_in_rounds) {
  const Layout& l = call.numbers<Layout>();
  const i64 per_image = l.phases[0].rows.size() / l.rounds.images;
  bool is_new = true;
  in_rounds(call, l, chunk, [&](const T* staged, i64 first, i64 stop) {
    for (i64 k = 0; k < parts_of_shard(l); ++k) {
      match_part(call, staged, k, chunk, first * per_image, stop * per_image, is_new);
    }
    is_new = false;
  });
}

// Adds the shards up, into the weight's layout.
STAGE(unpack) {
  const Layout& l = call.numbers<Layout>();
  const bool joins_lanes = !l.weight.lane;
  const i64 panels = joins_lanes ? 1 : l.panels(), point = chunk / panels, own = chunk % panels;
  const i64 count = l.phases[0].terms.size();
  Vector* const sums = (Vector*)l.panel(call, point, own);
  for (i64 shard = 0; shard < l.shards; ++shard) {
    for (i64 panel = own + !shard; panel < (joins_lanes ? l.panels() : own + 1); ++panel) {
      const Vector* const more = (const Vector*)l.panel(call, point, panel, shard);
      for (i64 k = 0, skip = l.lanes_in(panel) > kLanes ? 1 : 2; k < 2 * count; k += skip) sums[k] += more[k];
    }
  }
  if (joins_lanes) join_lanes((T*)sums, count, l.lanes);
  exchange_weight<false>(l, call.result<T>() + l.weight.at(point, own), (T*)sums, joins_lanes ? 1 : l.lanes_in(own));
}
