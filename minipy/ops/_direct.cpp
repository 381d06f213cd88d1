// The stages of a convolution and of its two cotangents. _direct.py describes them, and makes the `Layout`.

// The same points in the staged source, and in the target or the weight.
struct Points { Walk staged, other; };

// The target's points with one remainder by the stride, and the entries of a filter that reach them.
struct Phase {
  Points rows, terms;
  i64 terms_before;
};

// How the outer points and the lanes step through an array.
struct Steps {
  Walk outer;
  i64 lane;

  i64 at(i64 point, i64 panel) const { return outer[point] + panel * kPanel * lane; }
};

struct Layout {
  Staging staging;
  i64 staged_size, lanes, chained;
  Steps staged, weight, target, bias;
  i64 rows_at_once, panels_at_once, terms_at_once, all_terms, phase_count;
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

  Part(const Layout& l, i64 chunk) {
    const i64 ranges = parts(l.panels(), l.panels_at_once);
    first_panel = chunk % ranges * l.panels_at_once, last_panel = least(first_panel + l.panels_at_once, l.panels());
    point = chunk / ranges % l.outer(), block = chunk / ranges / l.outer();
  }
};

STAGE(pack) {
  const Layout& l = call.numbers<Layout>();
  const i64 point = chunk / l.panels(), panel = chunk % l.panels(), lanes = l.lanes_in(panel);
  const T* const weight = call.operand<T>(1) + l.weight.at(point, panel);
  T* out = l.panel(call, point, panel);
  if (lanes < kPanel) clear(out, l.all_terms * kPanel);
  for (const Phase* phase = l.phases; phase < l.phases + l.phase_count; ++phase) {
    for (i64 first = 0, total = phase->terms.other.size(); first < total; first += kTerms) {
      i64 terms[kTerms];
      const i64 count = least(kTerms, total - first), step = l.weight.lane;
      phase->terms.other.fill(first, count, terms);
      for (i64 lane = 0; lane < lanes; ++lane) {
        for (i64 k = 0; k < count; ++k) out[k * kPanel + lane] = weight[lane * step + terms[k]];
      }
      out += count * kPanel;
    }
  }
}

STAGE(correlate) {
  const Layout& l = call.numbers<Layout>();
  const Part part(l, chunk);
  const bool joins_lanes = !l.target.lane;
  alignas(64) T sums[kHeld * kPanel], start[kPanel];
  i64 rows[kHeld], terms[kTerms];
  const auto sums_of = [&](i64 panel) { return sums + !joins_lanes * (panel - part.first_panel) * l.rows_at_once * kPanel; };
  for (const Phase* phase = l.phases; phase < l.phases + l.phase_count; ++phase) {
    const i64 first_row = part.block * l.rows_at_once, count = least(l.rows_at_once, phase->rows.staged.size() - first_row);
    if (count <= 0) continue;
    fill_tiles(phase->rows.staged, first_row, count, rows);
    const i64 total = phase->terms.staged.size(), run = run_of(total);
    for (i64 first = 0; first < most(total, 1); first += run) {
      const i64 term_count = least(run, total - first);
      phase->terms.staged.fill(first, term_count, terms);
      for (i64 panel = part.first_panel; panel < part.last_panel; ++panel) {
        const bool is_new = !first && !(joins_lanes && panel);
        clear(start, kPanel);
        if (const T* bias = call.operand<T>(2); bias && is_new) {
          bias += l.bias.at(part.point, panel);
          for (i64 lane = 0; lane < (joins_lanes ? 1 : l.lanes_in(panel)); ++lane) start[lane] = bias[lane * l.bias.lane];
        }
        const T* const left = call.workspace<T>() + l.staged.at(part.point, panel);
        const T* const right = l.panel(call, part.point, panel) + (phase->terms_before + first) * kPanel;
        T* const out = sums_of(panel);
        multiply({left, rows, terms, term_count, right, is_new ? start : out, is_new ? 0 : kPanel, out,
                  bool(l.staged.lane), bool(l.chained)}, count, l.lanes_in(panel));
      }
    }
    phase->rows.other.fill(first_row, count, rows);
    for (i64 panel = part.first_panel; panel < (joins_lanes ? 1 : part.last_panel); ++panel) {
      T* const target = call.result<T>() + l.target.at(part.point, panel);
      if (!joins_lanes) {
        exchange<false>(target, l.target.lane, (const i64*)rows, sums_of(panel), Every<kPanel>(), l.lanes_in(panel), count);
        continue;
      }
      const Vector* row = (const Vector*)sums;
      for (i64 r = 0; r < count; ++r, row += 2) target[rows[r]] = sum_of(l.lanes > kLanes ? row[0] + row[1] : row[0]);
    }
  }
}

// The same product with rows and terms changing places. Each block of the target's points is a shard of the sum.
STAGE(match) {
  const Layout& l = call.numbers<Layout>();
  const Phase& phase = l.phases[0];
  const i64 entries = phase.terms.staged.size(), ranges = parts(entries, l.terms_at_once);
  const i64 first_entry = chunk % ranges * l.terms_at_once, count = least(l.terms_at_once, entries - first_entry);
  const Part part(l, chunk / ranges);
  alignas(64) T seeds[kTerms * kPanel];
  i64 rows[kHeld], terms[kTerms], places[kTerms];
  fill_tiles(phase.terms.staged, first_entry, count, rows);
  const i64 begin = part.block * l.rows_at_once, end = least(begin + l.rows_at_once, phase.rows.staged.size());
  for (i64 first = begin, run = run_of(end - begin); first < end; first += run) {
    const i64 term_count = least(run, end - first);
    phase.rows.staged.fill(first, term_count, terms);
    phase.rows.other.fill(first, term_count, places);
    for (i64 panel = part.first_panel; panel < part.last_panel; ++panel) {
      const i64 lanes = l.lanes_in(panel);
      if (lanes % kLanes) clear(seeds, term_count * kPanel);
      T* const g = call.operand<T>(0) + l.target.at(part.point, panel);
      exchange<true>(g, l.target.lane, (const i64*)places, seeds, Every<kPanel>(), lanes, term_count);
      T* const out = l.panel(call, part.point, panel, part.block) + first_entry * kPanel;
      multiply({call.workspace<T>() + l.staged.at(part.point, panel), rows, terms, term_count, seeds,
                first == begin ? kZeros : out, first == begin ? 0 : kPanel, out, bool(l.staged.lane), true}, count, lanes);
    }
  }
}

// Adds the shards up, into the weight's layout.
STAGE(unpack) {
  const Layout& l = call.numbers<Layout>();
  const Walk& entries = l.phases[0].terms.other;
  const bool joins_lanes = !l.weight.lane;
  const i64 panels = joins_lanes ? 1 : l.panels(), point = chunk / panels, own = chunk % panels;
  const i64 shards = parts(l.phases[0].rows.staged.size(), l.rows_at_once);
  T* const weight = call.result<T>() + l.weight.at(point, own);
  for (i64 first = 0; first < entries.size(); first += kTerms) {
    const i64 count = least(kTerms, entries.size() - first), step = l.weight.lane;
    Vector sums[2 * kTerms];
    i64 places[kTerms];
    clear((T*)sums, count * kPanel);
    for (i64 shard = 0; shard < shards; ++shard) {
      for (i64 panel = own; panel < (joins_lanes ? l.panels() : own + 1); ++panel) {
        const Vector* const terms = (const Vector*)l.panel(call, point, panel, shard) + 2 * first;
        for (i64 k = 0, skip = l.lanes_in(panel) > kLanes ? 1 : 2; k < 2 * count; k += skip) sums[k] += terms[k];
      }
    }
    entries.fill(first, count, places);
    for (i64 lane = 0; lane < (joins_lanes ? 1 : l.lanes_in(own)); ++lane) {
      for (i64 k = 0; k < count; ++k) {
        weight[lane * step + places[k]] = joins_lanes ? sum_of(sums[2 * k] + sums[2 * k + 1]) : ((T*)sums)[k * kPanel + lane];
      }
    }
  }
}
