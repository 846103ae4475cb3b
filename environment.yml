# micromamba create -f environment.yml && micromamba activate reel && ./dev test
name: reel
channels:
  - conda-forge
dependencies:
  - catch2
  - ccache
  - cli11
  - cmake
  - cxx-compiler
  - dlpack
  - eigen
  - fmt
  - graphviz
  - libpng
  - libprotobuf
  - libzip
  - meson
  - ninja
  - nlohmann_json
  - onednn
  - openmpi
  - pkg-config
  - snappy
  - xsimd
  - xtensor
  - zlib
