# The assembler includes the page's files, which the compiler's list of dependencies does not show.
$(B)/obj/daemon/ops/page.o: $(wildcard daemon/ops/page/*)
