# Each target installs what it needs into .venv. Any Python 3 with `venv` bootstraps uv, and uv finds or
# downloads the Python of .python-version.
PYTHON_VERSION := $(file < .python-version)
BLENDER_PYTHON_VERSION := 3.13
VENV := $(CURDIR)/.venv
BIN := $(VENV)/bin
UV := .venv-uv/bin/uv
LOCK := requirements/lock.txt
INSTALL := $(UV) pip install --quiet --constraints $(LOCK)
PACKAGES := src/nlos_perception src/nlos_training
MESSAGES := src/nlos_msgs requirements/tf2_msgs
TEST_MESSAGES := requirements/nav2_msgs
BPY_LIBRARIES := libegl1 libgl1 libsm6 libxfixes3 libxi6 libxkbcommon0 libxrender1
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)
LOCAL_ROS := ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST ROS_DOMAIN_ID=$${ROS_DOMAIN_ID:-87}

.PHONY: bench blender demo demo-nodes demo-report demo-site lint lock setup soak test

setup: .venv/.messages .venv/.test-messages .venv/.development

# From /, because pyenv's `python3` fails in this directory if pyenv lacks the version in .python-version.
$(UV):
	cd / && python3 -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/pip install --quiet --disable-pip-version-check uv

.venv/.python-$(PYTHON_VERSION): | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON_VERSION) .venv
	touch $@

.venv/.runtime: .venv/.python-$(PYTHON_VERSION) $(LOCK) pyproject.toml $(PACKAGES:=/pyproject.toml)
	$(INSTALL) --python .venv --group ros $(PACKAGES:%=--editable %)
	@# The wheels name include directories of the machine that built them.
	sed -i 's#"/opt/python/[^"]*"#""#' .venv/share/*/cmake/*__rosidl_generator_pyExport.cmake
	touch $@

# PyPI's torch is a CUDA build of several GB. UV_TORCH_BACKEND=cpu selects PyTorch's small build.
.venv/.development: .venv/.runtime
	$(INSTALL) --python .venv --group checks --editable src/nlos_perception --editable "src/nlos_training[train]"
	touch $@

# Installs the message packages $(1) into the environment itself, so that nothing needs sourcing.
define build_messages
	export PATH="$(BIN):$$PATH" AMENT_PREFIX_PATH="$(VENV)" CMAKE_PREFIX_PATH="$(VENV)"; \
	printf '%s\n' $(1) | xargs --max-procs 2 -I PACKAGE sh -c 'rm -rf .venv/build/PACKAGE && \
		cmake -S PACKAGE -B .venv/build/PACKAGE --log-level=ERROR -Wno-dev -DBUILD_TESTING=OFF \
			-DCMAKE_INSTALL_PREFIX="$(VENV)" -DPython3_EXECUTABLE="$(BIN)/python" && \
		MAKEFLAGS= cmake --build .venv/build/PACKAGE --parallel 2 --target install' > $@.log
	touch $@
endef

.venv/.messages: .venv/.runtime $(wildcard $(MESSAGES:=/*.*) $(MESSAGES:=/*/*))
	$(call build_messages,$(MESSAGES))

.venv/.test-messages: .venv/.runtime $(wildcard $(TEST_MESSAGES:=/*.*) $(TEST_MESSAGES:=/*/*))
	$(call build_messages,$(TEST_MESSAGES))

blender: .venv-blender/.packages

.venv-blender/.packages: $(LOCK) | $(UV)
	PYENV_VERSION=$(BLENDER_PYTHON_VERSION) $(UV) venv --quiet --clear --python $(BLENDER_PYTHON_VERSION) .venv-blender
	$(INSTALL) --python .venv-blender --group blender
	@# bpy links to X libraries, which a machine without a desktop lacks.
	.venv-blender/bin/python -c "import bpy" || \
		{ $(AS_ROOT) apt-get update && $(AS_ROOT) apt-get install --yes $(BPY_LIBRARIES); }
	touch $@

# The report needs no ROS, so it is made while the messages compile.
demo: .venv/.runtime
	"$(BIN)/nlos" train config/maps/floor.yaml --out out/demo/floor --overwrite
	$(MAKE) --jobs 2 --no-print-directory demo-nodes demo-report

demo-nodes: .venv/.messages
	$(LOCAL_ROS) "$(BIN)/python" -m examples.demo out/demo/floor out/demo/demo.gif

demo-report:
	"$(BIN)/nlos" simulate config/maps/floor.yaml --out out/demo/drive --seconds 15 --overwrite
	"$(BIN)/nlos" evaluate out/demo/drive --model out/demo/floor --truth out/demo/drive/truth.csv \
		--report out/demo/report.html --overwrite

# A site's model and a bag to try it on. Without --effort, training takes longer and is more accurate.
demo-site: setup
	"$(BIN)/nlos" train config/sites/hallway.yaml --out out/demo/model --effort 0.1 --overwrite
	"$(BIN)/nlos" simulate config/sites/hallway.yaml --out out/demo/bag --seconds 2 --overwrite

soak: setup
	"$(BIN)/python" -m benchmarks soak building

bench: setup blender
	"$(BIN)/python" -m benchmarks

lint: setup
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# The RTSP tests need the MediaMTX server. They are skipped if it is neither on the PATH nor installable.
.venv/.mediamtx: .venv/.runtime
	if command -v micromamba > /dev/null && ! command -v mediamtx > /dev/null; then \
		micromamba create --quiet --yes --prefix "$(VENV)/mediamtx" --channel conda-forge mediamtx; fi
	touch $@

test: lint blender .venv/.mediamtx
	PATH="$$PATH:$(VENV)/mediamtx/bin" "$(BIN)/pytest" --numprocesses 2 --dist loadfile

# UPGRADE=1 moves every library to its latest release.
lock: .venv/.python-$(PYTHON_VERSION)
	"$(BIN)/python" requirements/generate.py
	$(UV) pip compile --quiet --no-header --no-annotate --universal --python-version $(BLENDER_PYTHON_VERSION) \
		$(if $(UPGRADE),--upgrade) --no-emit-package nlos-perception --output-file $(LOCK) \
		--group checks --group ros --group blender --all-extras \
		$(PACKAGES:=/pyproject.toml)
