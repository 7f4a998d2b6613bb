VERSION = 6
PATCHLEVEL = 1
SUBLEVEL = 0
EXTRAVERSION =
NAME = Tiny stand-in

# Not Linux: a few files that are configured and built the way Linux is, and that QEMU boots.

MAKEFLAGS += -rR --no-print-directory
KERNELVERSION := $(VERSION).$(PATCHLEVEL).$(SUBLEVEL)$(EXTRAVERSION)
srctree := $(patsubst %/,%,$(dir $(abspath $(lastword $(MAKEFILE_LIST)))))
objtree := $(abspath $(or $(O),$(KBUILD_OUTPUT),.))
export KERNELVERSION srctree

goals := $(or $(MAKECMDGOALS),bzImage)
.PHONY: $(goals) each-goal
$(goals): each-goal
	@:

# One make per goal, because a build reads the .config that the goal before it wrote.
each-goal:
	@mkdir -p $(objtree)
	@$(foreach goal,$(goals),$(MAKE) -C $(objtree) -f $(srctree)/scripts/Makefile.build $(goal) &&) :
