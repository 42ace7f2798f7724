/* Only ever linked, never run: it pulls most of LLVM's static libraries in. */
#define PULL(name) extern void name(void); name();
#define TARGET(name) PULL(LLVMInitialize##name##Target) PULL(LLVMInitialize##name##TargetMC) PULL(LLVMInitialize##name##AsmPrinter)

int main(void) {
    TARGET(X86) TARGET(AArch64) TARGET(ARM) TARGET(RISCV) TARGET(AMDGPU) TARGET(PowerPC)
    PULL(LLVMRunPasses) PULL(LLVMParseIRInContext) PULL(LLVMTargetMachineEmitToFile) PULL(LLVMOrcCreateLLJIT)
}
