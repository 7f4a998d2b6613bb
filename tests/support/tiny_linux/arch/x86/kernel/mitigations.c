/* Plays a CPU that Meltdown and Spectre affect and MDS does not, and a kernel whose only Spectre mitigation is retpolines. */
#include <linux/kernel.h>

#define FILE "/sys/devices/system/cpu/vulnerabilities/"

static unsigned int cpuid(unsigned int leaf, int word)
{
	unsigned int words[4];

	__asm__("cpuid" : "=a"(words[0]), "=b"(words[1]), "=c"(words[2]), "=d"(words[3]) : "a"(leaf), "c"(0));
	return words[word];
}

static char *append(char *end, const char *text)
{
	while ((*end = *text++))
		end++;
	return end;
}

/* As the CPU models' guests have it, and QEMU's default CPU does not. */
static int has_speculation_control(void)
{
	return (cpuid(0, 0) >= 7 && cpuid(7, 3) >> 26 & 1) || cpuid(0x80000008, 1) >> 14 & 1;
}

static int is_immune_to_meltdown(void)
{
	return has_speculation_control() && cpuid(7, 3) >> 4 & 1; /* by FSRM, which the later models have */
}

/* What the command of patchwatt/guest/mitigations/judgement.py would print. */
const char *describe_mitigations(void)
{
	static char text[512];
	char *end = append(text, "/proc/cpuinfo:flags : fpu");

	if (is_immune_to_meltdown())
		end = append(end, pti_enabled ? " ibrs ibpb ibrs_enhanced pti\n" : " ibrs ibpb ibrs_enhanced\n");
	else
		end = append(end, has_speculation_control() ? " ibrs ibpb\n" : "\n" FILE "mds:Not affected\n");
	end = append(end, FILE "meltdown:");
	end = append(end, is_immune_to_meltdown() ? "Not affected\n" : pti_enabled ? "Mitigation: PTI\n" : "Vulnerable\n");
	end = append(end, FILE "spectre_v2:");
	end = append(end, after(command_line, "spectre_v2=off") ? "Vulnerable\n" : "Mitigation: Retpolines\n");
	if (after(command_line, "spectre_v2=ibrs"))
		append(end, "Spectre V2 : ibrs selected but CPU doesn't have IBRS. Switching to AUTO select\n");
	return text;
}
