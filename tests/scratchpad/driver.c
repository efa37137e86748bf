/* Runs two compiled kernels against a DMA engine that moves nothing until it is awaited. */
#include <stdio.h>
#include <string.h>

#include "product.h"
#include "shift.h"

enum { TAGS = 16, M = 40, N = 24, K = 50 };

static struct { char *to; const char *from; int64_t row_bytes, rows, to_stride, from_stride; } pending[TAGS];
static int transfers;

void tegula_dma_start(int64_t space, int64_t tag, void *to, const void *from, int64_t row_bytes, int64_t rows,
                      int64_t to_stride, int64_t from_stride) {
    pending[tag].to = to, pending[tag].from = from, pending[tag].row_bytes = row_bytes, pending[tag].rows = rows;
    pending[tag].to_stride = to_stride, pending[tag].from_stride = from_stride;
    transfers += space == 11;
}

void tegula_dma_wait(int64_t space, int64_t tag) {
    (void)space;
    for (; pending[tag].rows; pending[tag].rows--) {
        memcpy(pending[tag].to, pending[tag].from, (size_t)pending[tag].row_bytes);
        pending[tag].to += pending[tag].to_stride, pending[tag].from += pending[tag].from_stride;
    }
}

static _Alignas(64) char scratchpad[PRODUCT_SCRATCHPAD_BYTES + SHIFT_SCRATCHPAD_BYTES];
static float a[M * K], b[K * N], c[M * N];

int main(void) {
    int wrong = PRODUCT_INTERFACE_VERSION != 1;
    for (int i = 0; i < M * K; i++) a[i] = (float)(i % 7 - 3);
    for (int i = 0; i < K * N; i++) b[i] = (float)(i % 5 - 2);
    const int32_t grid[3] = {6, 1, 1};
    for (int32_t program[3] = {0, 0, 0}; program[0] < grid[0]; program[0]++)
        wrong += product(a, b, c, M, N, K, K, 1, N, 1, grid, program, scratchpad);
    wrong += shift(c, c, M * N, (const int32_t[]){1, 1, 1}, (const int32_t[]){0, 0, 0}, scratchpad);
    for (int i = 0; i < M * N; i++) {
        float sum = 1;
        for (int k = 0; k < K; k++) sum += a[i / N * K + k] * b[k * N + i % N];
        wrong += c[i] != sum;
    }
    printf("%d wrong, %s\n", wrong, transfers > 20 ? "by DMA" : "without DMA");
    return 0;
}
