// Cooperative matrices, which move to and from shared memory that is declared as uvec4.
// The generator defines Element, matrix_m, matrix_n, matrix_k and IN_LOCKSTEP.

#define Left coopmat<Element, gl_ScopeSubgroup, matrix_m, matrix_k, gl_MatrixUseA>
#define Right coopmat<Element, gl_ScopeSubgroup, matrix_k, matrix_n, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, matrix_m, matrix_n, gl_MatrixUseAccumulator>

#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

const uint subgroups = threads / subgroup;

// Unlike subgroupBarrier, this does not wait for loads from global memory.
void sync_subgroup() {
#if IN_LOCKSTEP
  memoryBarrier(gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
#else
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared,
                 gl_SemanticsAcquireRelease);
#endif
}
