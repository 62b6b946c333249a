#!/bin/bash
set -e
# shellcheck source=/dev/null
source /opt/nlos/setup.bash
exec "$@"
