// Finds two warps that access the same bytes, where one of them writes and no synchronisation
// orders the accesses. The lanes of a warp run in lockstep, and TVM's scans rely on that.
#pragma once
#include "driver.h"

class Touches {
 public:
  bool is_watching() const { return cells_; }

  // Shared memory is new in each block. In global memory, all other blocks run at the same time.
  void watch(u64 bytes, u32 first_access, bool spans_blocks) {
    free(cells_);
    bytes_ = bytes;
    spans_blocks_ = spans_blocks;
    shift_ = first_access >= 4 ? 2 : first_access / 2;
    cells_ = static_cast<Cell *>(calloc((bytes >> shift_) + 1, sizeof(Cell)));
  }

  void forget() {
    free(cells_);
    cells_ = nullptr;
  }

  bool read_races(u64 offset, u32 size) {
    bool races = false;
    for (Cell *cell = first(offset, size), *end = cell + (size >> shift_); cell < end; cell++) {
      races |= is_unordered(cell->written, cell->writer);
      if (is_unordered(cell->read, cell->reader)) {
        cell->reader = kSeveral;
      } else {
        cell->read = running.phase;
        cell->reader = running.index / kWarp;
      }
    }
    return races;
  }

  bool write_races(u64 offset, u32 size, bool changes) {
    bool races = false;
    for (Cell *cell = first(offset, size), *end = cell + (size >> shift_); cell < end; cell++) {
      races |= is_unordered(cell->written, cell->writer) || is_unordered(cell->read, cell->reader);
      cell->written = running.phase;
      cell->writer = running.index / kWarp;
    }
    return races && changes;
  }

 private:
  // The phase and the warp of the last write and of a read.
  struct Cell {
    u32 written, read;
    u8 writer, reader;
  };
  static constexpr u8 kSeveral = 0xFF;

  Cell *first(u64 offset, u32 size) {
    if (size >> shift_ == 0) watch(bytes_, size, spans_blocks_);
    return cells_ + (offset >> shift_);
  }

  bool is_unordered(u32 phase, u8 warp) const {
    if (phase == running.phase) return warp != running.index / kWarp;
    return spans_blocks_ && phase && phase < running.block_phase;
  }

  Cell *cells_ = nullptr;
  u64 bytes_ = 0;
  u32 shift_ = 0;
  bool spans_blocks_ = false;
};
