// Smooths a noisy field on the sphere with a DISCO layer, and draws it before and after.
//
//     smooth_sphere globes.ppm
#include <cmath>
#include <fstream>
#include <iostream>
#include <kiln/ops/disco.hpp>
#include <numbers>
#include <random>

namespace {

using std::numbers::pi;
using Field = std::vector<float>;

constexpr int kRows = 91, kLongitudes = 180;
constexpr int kGlobePixels = 240;

Field waves(float noise) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  Field field;
  for (int row = 0; row < kRows; ++row) {
    const double colatitude = pi * row / (kRows - 1);
    for (int column = 0; column < kLongitudes; ++column) {
      const double wave =
          std::cos((4 * colatitude) + (std::sin(colatitude) * std::cos(10 * pi * column / kLongitudes)));
      field.push_back(static_cast<float>(wave) + (noise * normal(random)));
    }
  }
  return field;
}

// The basis is one cone, of radius 0.12. Its samples add up to 1 around every point, so it takes a local
// mean.
Field smoothed(const Field& field) {
  const kiln::Runtime runtime;
  const kiln::Device device = kiln::Device::find();
  const kiln::SphereGrid grid{kRows, kLongitudes};
  const kiln::DiscoPlan plan(runtime, {.in = grid, .out = grid, .kernel_shape = {1}, .theta_cutoff = 0.12},
                             device, kiln::f32);

  kiln::Buffer input(device, kiln::f32, {1, 1, kRows, kLongitudes}), weight(device, kiln::f32, {1, 1, 1});
  const kiln::Buffer output(device, kiln::f32, input.shape());
  input.upload(field);
  weight.upload(std::array{1.0F});

  const kiln::DiscoLayer layer{plan, input, weight};
  const std::size_t bytes = kiln::disco_workspace_bytes(layer, output);
  const kiln::Buffer workspace(device, kiln::u8, {static_cast<std::int64_t>(bytes)});
  kiln::disco_layer(layer, output, workspace.as_workspace());
  return output.download<float>();
}

// At a place from -1 to 1 in a view from the north-east, from blue through white to red.
std::array<char, 3> colour_at(const Field& field, double right, double up) {
  constexpr double kTilt = 0.7;
  const auto byte = [](double share) { return static_cast<char>(std::lround(255 * share)); };
  const double depth_squared = 1 - (right * right) - (up * up);
  if (depth_squared <= 0) return {byte(0.3), byte(0.3), byte(0.3)};
  const double near = std::sqrt(depth_squared);
  const double colatitude = std::acos((up * std::cos(kTilt)) + (near * std::sin(kTilt)));
  const double longitude = pi + std::atan2(right, (near * std::cos(kTilt)) - (up * std::sin(kTilt)));
  const auto row = std::lround(colatitude / pi * (kRows - 1)),
             column = std::lround(longitude / (2 * pi) * kLongitudes);
  const double value = std::clamp(field[(row * kLongitudes) + (column % kLongitudes)] / 1.5, -1.0, 1.0);
  return {byte(1 + std::min(value, 0.0)), byte(1 - std::abs(value)), byte(1 - std::max(value, 0.0))};
}

void draw(const Field& before, const Field& after, const std::string& path) {
  std::ofstream file(path, std::ios::binary);
  file << "P6 " << 2 * kGlobePixels << ' ' << kGlobePixels << " 255\n";
  const auto place = [](int pixel) { return 2.1 * (((pixel % kGlobePixels + 0.5) / kGlobePixels) - 0.5); };
  for (int y = 0; y < kGlobePixels; ++y) {
    for (int x = 0; x < 2 * kGlobePixels; ++x)
      file.write(colour_at(x < kGlobePixels ? before : after, place(x), -place(y)).data(), 3);
  }
  if (!file.flush()) throw std::runtime_error("cannot write " + path);
}

double distance(const Field& a, const Field& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += std::pow(a[i] - b[i], 2);
  return std::sqrt(sum / static_cast<double>(a.size()));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: smooth_sphere PICTURE.ppm");
  const Field noisy = waves(0.8F), smooth = smoothed(noisy);
  draw(noisy, smooth, argv[1]);
  std::cout << "noise before: " << distance(noisy, waves(0))
            << "\nnoise after: " << distance(smooth, waves(0)) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
