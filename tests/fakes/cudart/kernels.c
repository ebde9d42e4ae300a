/* What nvcc's generated code calls to register and launch kernels. No kernel runs, so the
 * arguments are of no interest. */

#define SUCCEED(name) \
    int name(void);   \
    int name(void)    \
    {                 \
        return 0;     \
    }

SUCCEED(__cudaRegisterFatBinaryEnd)
SUCCEED(__cudaUnregisterFatBinary)
SUCCEED(__cudaRegisterFunction)
SUCCEED(__cudaRegisterVar)
SUCCEED(__cudaInitModule)
SUCCEED(__cudaPushCallConfiguration)
SUCCEED(__cudaPopCallConfiguration)
SUCCEED(__cudaGetKernel)
SUCCEED(__cudaLaunchKernel)
SUCCEED(cudaLaunchKernel)

void **__cudaRegisterFatBinary(void *binary);
void **__cudaRegisterFatBinary(void *binary)
{
    static void *handle;
    handle = binary;
    return &handle;
}
