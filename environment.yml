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
  - libprotobuf
  - meson
  - ninja
  - onednn
  - pkg-config
  - xsimd
  - xtensor
  - zlib
