// What a library kernel tells a user's function about the tile that it is given.
#pragma once

#include <tegula/tegula.hpp>

namespace tegula::kernels {

/// Where a tile lies in one matrix of a batch. At a ragged edge, its rows and columns run past the matrix's.
struct TilePlace {
  Scalar<std::int64_t> batch;
  Scalar<std::int64_t> row_tile;
  Scalar<std::int64_t> column_tile;
  TileShape<2> shape;

  /// Each row's number in the matrix, as a column.
  Tile<std::int64_t, 2> rows(SourceLocation where = here()) const {
    return row_tile * shape[0] + iota({shape[0], 1}, 0, where);
  }
  /// Each column's number in the matrix, as a row.
  Tile<std::int64_t, 2> columns(SourceLocation where = here()) const {
    return column_tile * shape[1] + iota({1, shape[1]}, 1, where);
  }

  /// The tile at this place in a matrix of the same extents.
  template <class T>
  Tile<T, 2> load(const In<T, 2>& matrix, SourceLocation where = here()) const {
    return matrix.tiled(shape, {}, where).load(row_tile, column_tile, where);
  }
  /// The tile's part of a vector with one element a row, as a column.
  template <class T>
  Tile<T, 2> per_row(const In<T, 1>& vector, SourceLocation where = here()) const {
    return expand_dims(vector.tiled({shape[0]}, {}, where).load(row_tile, where), 1, where);
  }
  /// The tile's part of a vector with one element a column, as a row.
  template <class T>
  Tile<T, 2> per_column(const In<T, 1>& vector, SourceLocation where = here()) const {
    return expand_dims(vector.tiled({shape[1]}, {}, where).load(column_tile, where), 0, where);
  }
};

}  // namespace tegula::kernels
