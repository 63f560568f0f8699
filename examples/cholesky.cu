// The three steps of a tiled Cholesky factorisation. A tile is TILE by TILE floats, row by row, and one block works on it.
constexpr int TILE = 32;
using Tile = float[TILE][TILE + 1];

#define EACH_ELEMENT for (int at = threadIdx.x, i, j; i = at / TILE, j = at % TILE, at < TILE * TILE; at += blockDim.x)

__device__ void fetch(Tile to, const float* from) {
  EACH_ELEMENT to[i][j] = from[at];
  __syncthreads();
}

// a = L, where L Lᵀ = a
__device__ void factor(float* a) {
  __shared__ Tile l;
  fetch(l, a);
  for (int k = 0; k < TILE; k++) {
    EACH_ELEMENT if (j > k && i >= j) l[i][j] -= l[i][k] * l[j][k] / l[k][k];
    __syncthreads();
  }
  EACH_ELEMENT a[at] = i >= j ? l[i][j] * rsqrtf(l[j][j]) : 0;
}

// a = a L⁻ᵀ
__device__ void solve(float* a, const float* diagonal) {
  __shared__ Tile x, l;
  fetch(x, a), fetch(l, diagonal);
  for (int k = 0; k < TILE; k++) {
    EACH_ELEMENT if (j > k) x[i][j] -= x[i][k] * l[j][k] / l[k][k];
    __syncthreads();
  }
  EACH_ELEMENT a[at] = x[i][j] / l[j][j];
}

// c -= a bᵀ
__device__ void update(float* c, const float* a, const float* b) {
  __shared__ Tile left, right;
  fetch(left, a), fetch(right, b);
  EACH_ELEMENT {
    float sum = 0;
    for (int k = 0; k < TILE; k++) sum += left[i][k] * right[j][k];
    c[at] -= sum;
  }
}
