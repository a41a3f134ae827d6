# The assembler includes the page, which the compiler's list of dependencies does not show.
$(B)/obj/daemon/ops/http.o: daemon/ops/page.html
