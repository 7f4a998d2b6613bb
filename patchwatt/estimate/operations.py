"""The classes of operation that a CPU's table prices, and the class of each x86-64 instruction."""

from enum import Enum


class Operation(Enum):
    """A price table has the names in lower case. The values are the words for one, and for several."""

    KERNEL_INSTRUCTION = "plain instruction", "plain instructions"
    USER_INSTRUCTION = "instruction in user space", "instructions in user space"
    JUMP = "jump, call or return", "jumps, calls and returns"
    INDIRECT_BRANCH = "indirect branch", "indirect branches"
    RESTRICTED_BRANCH = "indirect branch under IBRS", "indirect branches under IBRS"
    MISSED_RETURN = "retpoline or other mispredicted return", "retpolines or other mispredicted returns"
    SYSCALL = "system call", "system calls"
    SYSRET = "return from a system call", "returns from system calls"
    INTERRUPT = "fault or interrupt", "faults or interrupts"
    SWAPGS = "swapgs", "swapgs instructions"
    CR3_WRITE = "page table switch", "page table switches"
    CONTROL_WRITE = "write to a control register", "writes to control registers"
    INVLPG = "TLB entry flushed", "TLB entries flushed"
    VERW = "CPU buffer clearing (verw)", "CPU buffer clearings (verw)"
    MSR_READ = "MSR read", "MSR reads"
    MSR_WRITE = "MSR write", "MSR writes"
    SPEC_CTRL_WRITE = "write to SPEC_CTRL", "writes to SPEC_CTRL"
    IBPB = "branch predictor barrier (IBPB)", "branch predictor barriers (IBPB)"
    L1D_FLUSH = "L1D flush", "L1D flushes"
    APIC_WRITE = "write to the APIC", "writes to the APIC"
    SEGMENT_WRITE = "write to a segment register", "writes to segment registers"
    ACCESS_SWITCH = "stac or clac", "stac or clac instructions"
    INTERRUPT_SWITCH = "cli or sti", "cli or sti instructions"
    POPF = "popf", "popf instructions"
    XSAVE = "FPU state saved", "FPU states saved"
    XRSTOR = "FPU state restored", "FPU states restored"
    CPUID = "cpuid", "cpuid instructions"
    RDTSC = "read of the TSC", "reads of the TSC"
    RDRAND = "rdrand", "rdrand instructions"
    PAUSE = "pause", "pause instructions"
    LFENCE = "speculation fence", "speculation fences"
    MFENCE = "memory fence", "memory fences"
    SFENCE = "store fence", "store fences"
    LOCKED = "locked operation", "locked operations"
    CACHE_FLUSH = "cache line flushed", "cache lines flushed"
    DIV32 = "division", "divisions"
    DIV64 = "64-bit division", "64-bit divisions"
    STRING = "string operation", "string operations"
    STORED_BYTE = "byte cleared", "bytes cleared"
    COPIED_BYTE = "byte copied", "bytes copied"
    SCANNED_ELEMENT = "element scanned", "elements scanned"

    # These have no price. They are counted so that an estimate can name what it leaves out.
    SLEEP = "wait in the idle loop", "waits in the idle loop"
    DEVICE_ACCESS = "access to a device", "accesses to devices"
    GLOBAL_LOCK = "locked operation on a global variable", "locked operations on global variables"

    @property
    def key(self) -> str:
        return self.name.lower()


UNPRICED = (Operation.SLEEP, Operation.DEVICE_ACCESS, Operation.GLOBAL_LOCK)
PRICED = tuple(each for each in Operation if each not in UNPRICED)
