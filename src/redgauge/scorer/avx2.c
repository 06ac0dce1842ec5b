/* A linear layer in 8-bit integers, for x86 CPUs that have AVX2 and no VNNI.
 *
 * On these CPUs a library spends half of its multiplications on widening sums from 16 to 32 bits.
 * This kernel adds 32 products in each 16-bit lane before it widens once. The sum is still exact:
 * `round_rows` limits the norm of each lane's inputs and of its weights, and by Cauchy-Schwarz a
 * dot product is at most the product of those norms.
 */
#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

enum { ROWS = 6, COLUMNS = 16, STEPS = 16, DEPTH = 4 * STEPS };

/* The loop fills all 16 registers. Left alone, a compiler regroups it and spills to memory. */
#define IN_REGISTER(vector) __asm__ volatile("" : "+x"(vector))

/* The fast Walsh-Hadamard transform of each `block` of a row, without its scaling. */
static void rotate(float *row, long width, long block) {
  for (long half = 8; half < block; half *= 2)
    for (long start = 0; start < width; start += 2 * half)
      for (float *at = row + start; at < row + start + half; at += 8) {
        __m256 a = _mm256_loadu_ps(at), b = _mm256_loadu_ps(at + half);
        _mm256_storeu_ps(at, a + b);
        _mm256_storeu_ps(at + half, a - b);
      }
  for (float *at = row; at < row + width; at += 8) {
    __m256 v = _mm256_loadu_ps(at);
    v = _mm256_permute_ps(v, 0xB1) + v * (__m256){1, -1, 1, -1, 1, -1, 1, -1};
    v = _mm256_permute_ps(v, 0x4E) + v * (__m256){1, 1, -1, -1, 1, 1, -1, -1};
    v = _mm256_permute2f128_ps(v, v, 1) + v * (__m256){1, 1, 1, 1, -1, -1, -1, -1};
    _mm256_storeu_ps(at, v);
  }
}

/* Rotates each row and rounds it, so that no value passes `top` and no lane's norm passes `norm`.
 * Of each DEPTH values, one lane takes the first two of every four, and the other lane the rest.
 * The result is in tiles of ROWS by DEPTH, in the order in which `multiply` reads them. */
void round_rows(const float *rows, long count, long width, long block, float top, float norm,
                int offset, uint8_t *rounded, float *scales, int threads) {
  norm -= sqrtf(2 * STEPS) / 2; /* the most that rounding can add */
#pragma omp parallel for num_threads(threads)
  for (long number = 0; number < count; number++) {
    float row[width], largest = 1e-12f, longest = 0;
    memcpy(row, rows + number * width, sizeof row);
    rotate(row, width, block);
    __m256 peaks = {0};
    for (long start = 0; start < width; start += DEPTH) {
      __m256 sums = {0};
      for (float *at = row + start; at < row + start + DEPTH; at += 8) {
        __m256 squares = _mm256_loadu_ps(at) * _mm256_loadu_ps(at);
        sums += squares;
        peaks = _mm256_max_ps(peaks, squares);
      }
      float first = sums[0] + sums[1] + sums[4] + sums[5];
      float second = sums[2] + sums[3] + sums[6] + sums[7];
      /* A NaN must reach the scale, so that it is reported and not rounded away. */
      float longer = first > second ? first : second;
      longest = longer > longest || isnan(longer) ? longer : longest;
    }
    for (int lane = 0; lane < 8; lane++) largest = fmaxf(largest, sqrtf(peaks[lane]));
    float scale = isnan(longest) ? longest : fmaxf(largest / top, sqrtf(longest) / norm);
    float inverse = 1 / scale;
    uint8_t *restrict out = rounded + number / ROWS * ROWS * width + number % ROWS * DEPTH;
    for (long start = 0; start < width; start += DEPTH, out += ROWS * DEPTH)
      for (int at = 0; at < DEPTH; at++) out[at] = (int)rintf(row[start + at] * inverse) + offset;
    scales[number] = scale / sqrtf(block);
  }
}

/* For each COLUMNS outputs and DEPTH inputs, `weights` has two vectors that cancel the inputs'
 * offset of 128, and then two vectors for each step. */
void multiply(const uint8_t *inputs, long count, long width, const float *row_scales,
              const __m256i *weights, long outputs, const float *scales, float *result,
              int threads) {
#pragma omp parallel for num_threads(threads)
  for (long column = 0; column < outputs; column += COLUMNS)
    for (long first = 0; first < count; first += ROWS) {
      const __m256i *next = weights + column / COLUMNS * (width / DEPTH) * (STEPS + 1) * 2;
      __m256i wide[ROWS][2] = {0};
      for (long start = 0; start < width; start += DEPTH) {
        const float *tile = (const float *)(inputs + first * width + start * ROWS);
        __m256i narrow[ROWS][2];
        for (int row = 0; row < ROWS; row++) narrow[row][0] = next[0], narrow[row][1] = next[1];
        next += 2;
#pragma GCC unroll 16
        for (int step = 0; step < STEPS; step++, next += 2) {
          __m256i sides[2] = {next[0], next[1]};
          IN_REGISTER(sides[0]);
          IN_REGISTER(sides[1]);
          for (int row = 0; row < ROWS; row++) {
            __m256i four = (__m256i)_mm256_broadcast_ss(tile + row * STEPS + step);
            for (int side = 0; side < 2; side++) {
              __m256i products = _mm256_maddubs_epi16(four, sides[side]);
              narrow[row][side] = _mm256_add_epi16(narrow[row][side], products);
              IN_REGISTER(narrow[row][side]);
            }
          }
        }
        for (int row = 0; row < ROWS; row++)
          for (int side = 0; side < 2; side++) {
            __m256i sums = _mm256_madd_epi16(narrow[row][side], _mm256_set1_epi16(1));
            wide[row][side] = _mm256_add_epi32(wide[row][side], sums);
          }
      }
      for (int row = 0; row < ROWS && first + row < count; row++)
        for (int side = 0; side < 2; side++) {
          long at = column + 8 * side;
          __m256 scale = _mm256_loadu_ps(scales + at) * row_scales[first + row];
          _mm256_storeu_ps(result + (first + row) * outputs + at,
                           _mm256_cvtepi32_ps(wide[row][side]) * scale);
        }
    }
}
