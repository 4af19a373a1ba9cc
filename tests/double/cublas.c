/* As much of cuBLAS as a training step calls. It computes nothing. */
#include <string.h>

#define DEFINE(name, parameters, effect)                      \
  __attribute__((visibility("default"))) int name parameters; \
  int name parameters { return (void)(effect), 0; }
#define NOTHING(name) DEFINE(name, (void), 0)
#define CREATES(name) DEFINE(name, (const void **out), *out = "a handle")

/* clang-format off */
CREATES(cublasCreate_v2) CREATES(cublasLtCreate) CREATES(cublasLtMatmulDescCreate)
CREATES(cublasLtMatrixLayoutCreate) CREATES(cublasLtMatmulPreferenceCreate)
NOTHING(cublasDestroy_v2) NOTHING(cublasLtDestroy) NOTHING(cublasLtMatmulDescDestroy)
NOTHING(cublasLtMatrixLayoutDestroy) NOTHING(cublasLtMatmulPreferenceDestroy)
NOTHING(cublasSetStream_v2) NOTHING(cublasSetMathMode) NOTHING(cublasSetWorkspace_v2)
NOTHING(cublasSetPointerMode_v2) NOTHING(cublasLtMatmulDescSetAttribute)
NOTHING(cublasLtMatrixLayoutSetAttribute) NOTHING(cublasLtMatmulPreferenceSetAttribute)
NOTHING(cublasSgemm_v2) NOTHING(cublasSgemv_v2) NOTHING(cublasSgemmStridedBatched)
NOTHING(cublasGemmEx) NOTHING(cublasGemmStridedBatchedEx) NOTHING(cublasLtMatmul)
DEFINE(cublasLtMatmulAlgoGetHeuristic,
       (void *handle, void *operation, void *a, void *b, void *c, void *d, void *preference,
        int wanted, void *results, int *out_count),
       (memset(results, 0, 96), *out_count = 1))
    /* clang-format on */
