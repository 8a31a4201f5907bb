PREFIX ?= /usr/local
HELP += "make install|install under DESTDIR and PREFIX ($(PREFIX))" \
	"make deb|build a Debian package in $(BUILD), for /usr unless PREFIX is given"

.PHONY: install deb installable
installable: all

install: installable
	@DESTDIR="$(DESTDIR)" PREFIX="$(PREFIX)" LIBDIR="$(LIBDIR)" scripts/install.sh $(BUILD)

deb:
	@scripts/setup.sh deb
	@$(MAKE) --no-print-directory installable NVCC="$(NVCC)"
	@PREFIX="$(if $(filter file,$(origin PREFIX)),/usr,$(PREFIX))" scripts/deb.sh $(BUILD)
