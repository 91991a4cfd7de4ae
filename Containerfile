# The image for `kiln cluster k8s`: the command line, with the compilers for NVIDIA, AMD and the CPU.
FROM mambaorg/micromamba:2 AS micromamba

FROM debian:12 AS build
COPY --from=micromamba /bin/micromamba /usr/local/bin/
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates
COPY . /src
RUN /src/tools/dev programs

FROM debian:12
RUN apt-get update && apt-get install -y --no-install-recommends libclang-cpp19 && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/build/hiprtc/lib /opt/kiln/hiprtc/lib
COPY --from=build /src/build/nvrtc /opt/kiln/nvrtc
COPY --from=build /src/build/libexec /opt/kiln/libexec
COPY --from=build /src/build/bin/kiln /opt/kiln/bin/
# GKE mounts NVIDIA's driver in /usr/local/nvidia. The HIP runtime needs a newer libstdc++ than Debian's.
ENV PATH=/opt/kiln/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    ROCM_PATH=/opt/kiln/hiprtc \
    LD_PRELOAD=/opt/kiln/hiprtc/lib/libstdc++.so.6
ENTRYPOINT ["kiln"]
