$(B)/examples/median: $(call objects,client/examples/median.c) $(SHARED)
	$(call say,LD) $(LINK_PUBLIC)
all: $(B)/examples/median
