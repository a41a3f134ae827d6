# The examples in C, and `make demo`, which trains softmax regression on Fashion-MNIST with a private daemon.

PACKAGES += dataset-fashion-mnist
FASHION_MNIST ?= /usr/share/datasets/fashion-mnist
EXAMPLES := $(B)/examples/softmax $(B)/examples/count $(B)/examples/words $(B)/examples/ring $(B)/examples/overlap
.PHONY: demo test-demo-sorted

$(EXAMPLES): $(B)/examples/%: $(B)/obj/client/examples/%.o $(SHARED)
	$(call say,LD) $(LINK_PUBLIC)
all: $(EXAMPLES)

build/examples/idx_to_csv: client/examples/idx_to_csv.c
	$(call say,CC) $(CC) -D_GNU_SOURCE $(CFLAGS) -o $@ $< -lz

IDX_train := train
IDX_test := t10k
build/data/train.csv build/data/test.csv: build/data/%.csv: build/examples/idx_to_csv
	$(call say,CSV) $< $(FASHION_MNIST)/$(IDX_$*)-labels-idx1-ubyte.gz $(FASHION_MNIST)/$(IDX_$*)-images-idx3-ubyte.gz >$@

demo: all build/data/train.csv build/data/test.csv
	$(B)/bin/coordctl run -n 4 --private --on-failure replace --input build/data/train.csv -- \
	    $(B)/examples/softmax build/data/test.csv $(PASSES)

build/data/sorted.csv: build/data/train.csv
	$(call say,SORT) LC_ALL=C sort --stable -t, -k1,1 $< >$@

# Rows that are sorted by label, and then shuffled, must train nearly as good a model as those in their usual order.
DEMO_ACCURACY = $(B)/bin/coordctl run -n 4 --private $(1) -- $(B)/examples/softmax build/data/test.csv | grep accuracy
test-demo: test-demo-sorted
test-demo-sorted: all build/data/train.csv build/data/sorted.csv build/data/test.csv
	@{ $(call DEMO_ACCURACY,--input build/data/train.csv); \
	   $(call DEMO_ACCURACY,--input build/data/sorted.csv --shuffle 1); } | \
	    awk '{ score[NR] = $$3 } END { print "accuracy " score[1] " as usual, " score[2] " sorted and shuffled"; \
	                                   exit !(NR == 2 && score[2] >= score[1] - 0.01) }'
