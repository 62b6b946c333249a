name: test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      UV_TORCH_BACKEND: cpu
    steps:
      - uses: actions/checkout@v5
      - run: make test
