COMPLETIONDIR ?= $(DATADIR)/bash-completion/completions
.PHONY: install-completion

install: install-completion

install-completion:
	install -D -m 644 client/coordctl/completion.bash '$(DESTDIR)$(COMPLETIONDIR)/coordctl'
