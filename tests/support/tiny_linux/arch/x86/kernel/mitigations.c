/* Plays a CPU that Meltdown and Spectre affect and MDS does not, and a kernel whose only Spectre mitigation is retpolines. */
#include <linux/kernel.h>

#define FILE "/sys/devices/system/cpu/vulnerabilities/"

static char *append(char *end, const char *text)
{
	while ((*end = *text++))
		end++;
	return end;
}

/* What the command of patchwatt/guest/mitigations/judgement.py would print. */
const char *describe_mitigations(void)
{
	static char text[512];
	char *end = append(text, FILE "mds:Not affected\n/proc/cpuinfo:flags : fpu\n" FILE "meltdown:");

	end = append(end, pti_enabled ? "Mitigation: PTI\n" : "Vulnerable\n");
	end = append(end, FILE "spectre_v2:");
	end = append(end, after(command_line, "spectre_v2=off") ? "Vulnerable\n" : "Mitigation: Retpolines\n");
	if (after(command_line, "spectre_v2=ibrs"))
		append(end, "Spectre V2 : ibrs selected but CPU doesn't have IBRS. Switching to AUTO select\n");
	return text;
}
