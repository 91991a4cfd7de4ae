// A layer joins two tensors. The `fine` one is on the input grid, with S channels a group, and psi spreads
// each of those over K. The `plain` one is on the output grid, with P a group. A convolution goes from fine
// to plain, and a transposed one back, so the two have the same three steps. Each makes the spread tensor a
// piece at a time.
//
// Between grids of one size, a convolution is also the transposed layer of psi's mirror image, and the other
// way round. That swaps the two tensors' parts, so the layer can spread the one with fewer channels. And a
// transposed layer's two gradients can both come from one spread tensor. Neither shortcut may take more
// workspace than the direct way.
#include "runtime/ops/disco/layer.hpp"

#include "runtime/base/args.hpp"
#include "runtime/base/error.hpp"
#include "runtime/dispatch/overlap.hpp"
#include "runtime/ops/disco/steps.hpp"
#include "runtime/ops/disco/view.hpp"

namespace kiln::core::disco {
namespace {

Count cdiv(Count total, Count step) { return (total + step - 1) / step; }

struct Range {
  Count first;
  Count count;
};

// In steps of `most`, or of the multiple of 8 below it, which suits the kernels' tiles and the tables'
// groups.
template <class Visit>
void for_each_range(Count total, Count most, const Visit& visit) {
  const Count step = most >= total || most < 8 ? std::max<Count>(most, 1) : most / 8 * 8;
  for (Count first = 0; first < total; first += step) visit(Range{first, std::min(step, total - first)});
}

class Layer {
 public:
  Layer(const Plan& plan, const kiln_disco_layer_call& call)
      : plan_(plan),
        psi_(plan.given.get()),
        call_(call),
        is_transposed_(call.transposed != 0),
        piece_bytes_(static_cast<Count>(plan.piece_bytes)) {
    if (call.input == nullptr || call.weight == nullptr)
      fail(KILN_INVALID_ARGUMENT, "a layer needs 'input' and 'weight'");
    if (call.grad_output == nullptr &&
        (call.grad_input != nullptr || call.grad_weight != nullptr || call.grad_bias != nullptr))
      fail(KILN_INVALID_ARGUMENT, "a layer's gradients need 'grad_output'");
    check_field("input", call.input, Plan::kAny, Plan::kAny, !is_transposed_);
    plan.check("weight", *call.weight, {Plan::kAny, Plan::kAny, plan.kernel_size}, true);
    const Count inputs = call.input->shape[1], outputs = call.weight->shape[0],
                inputs_a_group = call.weight->shape[1];
    if (std::min({inputs, outputs, inputs_a_group}) == 0 || inputs % inputs_a_group != 0 ||
        outputs % (inputs / inputs_a_group) != 0) {
      fail(KILN_INVALID_ARGUMENT,
           "'input' has {} channels, and 'weight' has {} outputs of {} inputs each; that makes no whole "
           "number of groups",
           inputs, outputs, inputs_a_group);
    }
    batch_ = call.input->shape[0];
    groups_ = inputs / inputs_a_group;
    plains_ = is_transposed_ ? inputs_a_group : outputs / groups_;
    spreads_ = is_transposed_ ? outputs / groups_ : inputs_a_group;
    check_field("grad_input", call.grad_input, batch_, inputs, !is_transposed_);
    check_field("output", call.output, batch_, outputs, is_transposed_);
    check_field("grad_output", call.grad_output, batch_, outputs, is_transposed_);
    check_packed("weight", call.weight, {outputs, inputs_a_group, plan.kernel_size}, Role::kParameter);
    check_packed("grad_weight", call.grad_weight, {outputs, inputs_a_group, plan.kernel_size},
                 Role::kParameter);
    check_packed("bias", call.bias, {outputs}, Role::kParameter);
    check_packed("grad_bias", call.grad_bias, {outputs}, Role::kParameter);
  }

  // These two are called on the layer as it was given, which takes the direct way.
  Layer for_forward() const {
    if (call_.output == nullptr) return *this;
    return within_own_workspace(quickest(&Layer::forward_cost),
                                [](const Layer& it, Steps& steps) { it.forward(steps); });
  }

  // It is chosen for both gradients, so that a workspace for both also serves either. Packed tensors stand in
  // for them, since an input may be broadcast where a gradient cannot.
  Layer for_backward() const {
    if (call_.grad_output == nullptr) return *this;
    Layer shortcut = quickest(&Layer::backward_cost);
    shortcut.spreads_once_ = shortcut.is_transposed_ && batch_ > 0;
    kiln_tensor of_input = *call_.input, of_weight = *call_.weight;
    of_input.strides = of_weight.strides = nullptr;
    return within_own_workspace(
        shortcut, [&](const Layer& it, Steps& steps) { it.find_gradients(steps, &of_input, &of_weight); });
  }

  void forward(Steps& steps) const {
    if (call_.output == nullptr) return;
    if (is_transposed_)
      to_fine(steps, *call_.input, *call_.output, call_.bias);
    else
      to_plain(steps, *call_.input, *call_.output, call_.bias);
  }

  void backward(Steps& steps) const {
    if (call_.grad_output == nullptr) return;
    find_gradients(steps, call_.grad_input, call_.grad_weight);
    if (call_.grad_bias != nullptr) {
      const kiln_tensor& given = *call_.grad_output;
      const View points(given, 0,
                        {{batch_, stride_of(given, 0)},
                         {given.shape[1], stride_of(given, 1)},
                         {given.shape[2] * given.shape[3], 1}});
      steps.take(plan_.bias_gradient,
                 std::array{points.arg(), View(*call_.grad_bias, 0, {{given.shape[1], 1}}).arg()});
    }
  }

 private:
  // Some of the spread tensor: those channels of each of those groups. Either all groups' channels are there,
  // or there is one group, so that they are neighbours in the fine tensor.
  struct Piece {
    Count channels() const { return groups.count * spreads.count; }

    Range items;
    Range groups;
    Range spreads;
    Range rows;
  };

  // Costs count the channels that a contraction could take in that time. The adjoint takes up to twice as
  // long for a channel, and however few it has, its rows at the poles take as long as contracting about 32.
  Count contraction_cost() const { return groups_ * spreads_; }
  Count adjoint_cost() const { return (2 * contraction_cost()) + 32; }
  Count forward_cost() const { return is_transposed_ ? adjoint_cost() : contraction_cost(); }
  Count backward_cost() const { return contraction_cost() + (is_transposed_ ? 0 : adjoint_cost()); }

  // This layer or its mirror image, unless that would have more to spread.
  Layer quickest(Count (Layer::*cost)() const) const {
    if (!plan_.mirrored || plains_ > spreads_) return *this;
    Layer mirror = *this;
    mirror.psi_ = plan_.mirrored.get();
    mirror.is_transposed_ = !is_transposed_;
    std::swap(mirror.plains_, mirror.spreads_);
    return (mirror.*cost)() < (this->*cost)() ? mirror : *this;
  }

  // The shortcut, with smaller pieces if need be, or else this layer. Pieces of under half the size would
  // cost more than it gains.
  template <class Take>
  Layer within_own_workspace(Layer shortcut, const Take& take) const {
    if (shortcut.psi_ == psi_ && !shortcut.spreads_once_) return *this;
    const auto rehearsed = [&](const Layer& layer) {
      Steps steps(plan_, nullptr);
      take(layer, steps);
      return steps;
    };
    const Count room = rehearsed(*this).workspace_bytes();
    Steps steps = rehearsed(shortcut);
    const Count least = steps.largest_piece() / 2;
    while (steps.workspace_bytes() > room) {
      const Count smaller = steps.largest_piece() - (steps.workspace_bytes() - room);
      if (smaller < least || smaller >= shortcut.piece_bytes_) return *this;
      shortcut.piece_bytes_ = smaller;
      steps = rehearsed(shortcut);
    }
    return shortcut;
  }

  void find_gradients(Steps& steps, const kiln_tensor* of_input, const kiln_tensor* of_weight) const {
    const kiln_tensor& given = *call_.grad_output;
    if (spreads_once_ && of_weight != nullptr) return to_plain_and_weights(steps, of_input, *of_weight);
    if (of_input != nullptr && is_transposed_) to_plain(steps, given, *of_input, nullptr);
    if (of_input != nullptr && !is_transposed_) to_fine(steps, given, *of_input, nullptr);
    if (of_weight != nullptr)
      to_weights(steps, is_transposed_ ? given : *call_.input, is_transposed_ ? *call_.input : given,
                 *of_weight);
  }

  // A field's last two axes are packed. A parameter's last one is, and it may be in f32.
  enum class Role : std::uint8_t { kField, kParameter };

  void check_packed(std::string_view name, const kiln_tensor* tensor, std::initializer_list<Count> shape,
                    Role role) const {
    if (tensor == nullptr) return;
    plan_.check(name, *tensor, shape, role == Role::kParameter);
    const int last_axes = role == Role::kField ? 2 : 1;
    if (std::ranges::count(std::span(tensor->shape, tensor->ndim), 0) > 0) return;
    Count packed = 1;
    for (int axis = tensor->ndim - 1; axis >= tensor->ndim - last_axes; packed *= tensor->shape[axis--]) {
      if (tensor->shape[axis] > 1 && stride_of(*tensor, axis) != packed)
        fail(KILN_INVALID_ARGUMENT, "axis {} of '{}' must be packed; pass a contiguous copy", axis, name);
    }
  }

  void check_field(std::string_view name, const kiln_tensor* tensor, Count batch, Count channels,
                   bool is_fine) const {
    check_packed(
        name, tensor,
        {batch, channels, is_fine ? plan_.nlat_in : plan_.nlat_out, is_fine ? plan_.nlon_in : plan_.nlon_out},
        Role::kField);
  }

  // How many rows of one channel of one item fit in a piece, with all of their K.
  Count rows_that_fit() const {
    return plan_.dtype.elements_in(piece_bytes_) / (plan_.kernel_size * plan_.nlon_out);
  }

  // All channels, for some rows. Eight rows are a whole number of the table's groups. The bands are of about
  // one size, since the largest sets the workspace.
  template <class Visit>
  void for_each_band(const Visit& visit) const {
    const Count rows = rows_that_fit() / (groups_ * spreads_);
    const Count eights = cdiv(plan_.nlat_out, kSlots);
    const Count bands = rows >= plan_.nlat_out ? 1 : cdiv(eights, std::max<Count>(rows / kSlots, 1));
    for_each_range(batch_, rows / plan_.nlat_out, [&](Range items) {
      for_each_range(plan_.nlat_out, cdiv(eights, bands) * kSlots,
                     [&](Range band) { visit(Piece{items, {0, groups_}, {0, spreads_}, band}); });
    });
  }

  // All rows of the whole batch, for some channels.
  template <class Visit>
  void for_each_stack(const Visit& visit) const {
    const Count channels = rows_that_fit() / plan_.nlat_out / std::max<Count>(batch_, 1);
    for_each_range(groups_, channels / spreads_, [&](Range groups) {
      for_each_range(spreads_, channels,
                     [&](Range spreads) { visit(Piece{{0, batch_}, groups, spreads, {0, plan_.nlat_out}}); });
    });
  }

  Count first_channel(const Piece& piece) const {
    return (piece.groups.first * spreads_) + piece.spreads.first;
  }
  Count points(const Piece& piece) const { return piece.rows.count * plan_.nlon_out; }

  View fine_part(const kiln_tensor& fine, const Piece& piece) const {
    const Count item = stride_of(fine, 0), channel = stride_of(fine, 1);
    return {fine,
            (piece.items.first * item) + (first_channel(piece) * channel),
            {{piece.items.count, item},
             {piece.channels(), channel},
             {plan_.nlat_in, plan_.nlon_in},
             {plan_.nlon_in, 1}}};
  }

  View plain_part(const kiln_tensor& plain, const Piece& piece) const {
    const Count item = stride_of(plain, 0), channel = stride_of(plain, 1);
    return {plain,
            (piece.items.first * item) + (piece.groups.first * plains_ * channel) +
                (piece.rows.first * plan_.nlon_out),
            {{piece.items.count, item},
             {piece.groups.count, plains_ * channel},
             {plains_, channel},
             {points(piece), 1}}};
  }

  View weights_part(const kiln_tensor& weights, const Piece& piece) const {
    const Count plain = stride_of(weights, is_transposed_ ? 1 : 0),
                spread = stride_of(weights, is_transposed_ ? 0 : 1);
    const Count group = is_transposed_ ? spreads_ * spread : plains_ * plain;
    return {weights,
            (piece.groups.first * group) + (piece.spreads.first * spread),
            {{piece.groups.count, group},
             {plains_, plain},
             {piece.spreads.count, spread},
             {plan_.kernel_size, 1}}};
  }

  // A piece in the workspace, as the contractions see it and as the products do.
  struct Spread {
    View by_function;
    View by_group;
  };

  Spread spread_part(Steps& steps, const Piece& piece) const {
    const Count channel = plan_.kernel_size * points(piece), item = piece.channels() * channel;
    const kiln_tensor memory = steps.piece_of(piece.items.count * item);
    return {{memory,
             0,
             {{piece.items.count, item},
              {piece.channels(), channel},
              {plan_.kernel_size, points(piece)},
              {piece.rows.count, plan_.nlon_out},
              {plan_.nlon_out, 1}}},
            {memory,
             0,
             {{piece.items.count, item},
              {piece.groups.count, piece.spreads.count * channel},
              {piece.spreads.count * plan_.kernel_size, points(piece)},
              {points(piece), 1}}}};
  }

  // A band is a contraction of its own, with those of the table's groups that it has.
  void contract(Steps& steps, const kiln_tensor& fine, const Piece& piece, const Spread& spread) const {
    const View from = fine_part(fine, piece);
    Contraction::Args args = psi_->forward.args(from.arg(), spread.by_function.arg());
    const Count groups = cdiv(piece.rows.count * plan_.kernel_size, kSlots);
    const View offsets(*args[Contraction::kGroupOffsets].value.tensor,
                       piece.rows.first * plan_.kernel_size / kSlots, {{groups + 1, 1}});
    args[Contraction::kGroupOffsets] = offsets.arg();
    if (piece.rows.count < plan_.nlat_out) {
      // The kernel then starts at both ends, which does no harm at the one that is no pole.
      const bool has_pole = piece.rows.first == 0 || piece.rows.first + piece.rows.count == plan_.nlat_out;
      args[Contraction::kGroupOrder] = {};
      args[Contraction::kHeavyGroups] =
          integer_arg(has_pole ? std::min(groups, args[Contraction::kHeavyGroups].value.i) : 0);
    }
    steps.take(psi_->forward.op, psi_->forward.taken(args));
  }

  void mix_band(Steps& steps, const Piece& piece, const Spread& spread, const kiln_tensor& plain,
                const kiln_tensor* bias) const {
    const View weights = weights_part(*call_.weight, piece), to = plain_part(plain, piece);
    const View biases(bias != nullptr ? *bias : plain, 0, {{groups_, plains_}, {plains_, 1}});
    steps.take(plan_.mix, std::array{spread.by_group.arg(), weights.arg(), to.arg(), kiln_arg{},
                                     bias != nullptr ? biases.arg() : kiln_arg{}});
  }

  void to_plain(Steps& steps, const kiln_tensor& fine, const kiln_tensor& plain,
                const kiln_tensor* bias) const {
    for_each_band([&](const Piece& piece) {
      const Spread spread = spread_part(steps, piece);
      contract(steps, fine, piece, spread);
      mix_band(steps, piece, spread, plain, bias);
    });
  }

  // For a transposed layer. If there are several bands, the weights' gradient adds up over them in f32.
  void to_plain_and_weights(Steps& steps, const kiln_tensor* of_input, const kiln_tensor& of_weight) const {
    Count bands = 0;
    for_each_band([&](const Piece&) { ++bands; });
    const Count weights = bands > 1 ? groups_ * plains_ * spreads_ * plan_.kernel_size : 0;
    const View sums(steps.sums_of(weights), 0, {{weights, 1}});
    for_each_band([&](const Piece& piece) {
      const Spread spread = spread_part(steps, piece);
      contract(steps, *call_.grad_output, piece, spread);
      if (of_input != nullptr) mix_band(steps, piece, spread, *of_input, nullptr);
      const View from = plain_part(*call_.input, piece), to = weights_part(of_weight, piece);
      const bool continues = piece.items.first > 0 || piece.rows.first > 0;
      const std::array args{from.arg(), spread.by_group.arg(), to.arg(), sums.arg(),
                            integer_arg(continues ? 1 : 0)};
      steps.take(plan_.weight_gradient, std::span(args).first(bands > 1 ? 5 : 3));
    });
  }

  void to_fine(Steps& steps, const kiln_tensor& plain, const kiln_tensor& fine,
               const kiln_tensor* bias) const {
    for_each_stack([&](const Piece& piece) {
      const Spread spread = spread_part(steps, piece);
      const View from = plain_part(plain, piece), weights = weights_part(*call_.weight, piece),
                 to = fine_part(fine, piece);
      steps.take(plan_.mix, std::array{from.arg(), weights.arg(), spread.by_group.arg(), integer_arg(1)});
      const View biases(bias != nullptr ? *bias : fine, first_channel(piece), {{piece.channels(), 1}});
      Contraction::Args args = psi_->adjoint.args(spread.by_function.arg(), to.arg());
      if (bias != nullptr) args[Contraction::kBias] = biases.arg();
      steps.take(psi_->adjoint.op, args);
    });
  }

  void to_weights(Steps& steps, const kiln_tensor& fine, const kiln_tensor& plain,
                  const kiln_tensor& weights) const {
    for_each_stack([&](const Piece& piece) {
      const Spread spread = spread_part(steps, piece);
      contract(steps, fine, piece, spread);
      const View from = plain_part(plain, piece), to = weights_part(weights, piece);
      steps.take(plan_.weight_gradient, std::array{from.arg(), spread.by_group.arg(), to.arg()});
    });
  }

  const Plan& plan_;
  const Contractions* psi_;
  const kiln_disco_layer_call& call_;
  bool is_transposed_;
  bool spreads_once_ = false;  // for both gradients
  Count piece_bytes_;
  Count batch_ = 0;
  Count groups_ = 0;
  Count plains_ = 0;
  Count spreads_ = 0;
};

// The way that each direction of a call takes.
struct Ways {
  explicit Ways(const Layer& direct) : forward(direct.for_forward()), backward(direct.for_backward()) {}

  // A rehearsal returns the bytes of workspace that they need.
  Count take(Steps steps) const {
    forward.forward(steps);
    backward.backward(steps);
    return steps.workspace_bytes();
  }

  Layer forward;
  Layer backward;
};

struct Given {
  std::string_view name;
  const kiln_tensor* tensor;
  bool is_written = false;

  bool has_elements() const {
    return tensor != nullptr && std::count(tensor->shape, tensor->shape + tensor->ndim, 0) == 0;
  }
};

std::array<Given, 8> tensors_of(const kiln_disco_layer_call& call) {
  return {{{"input", call.input},
           {"weight", call.weight},
           {"bias", call.bias},
           {"grad_output", call.grad_output},
           {"output", call.output, true},
           {"grad_input", call.grad_input, true},
           {"grad_weight", call.grad_weight, true},
           {"grad_bias", call.grad_bias, true}}};
}

// The modules see only pieces, under other names, so they cannot find these faults.
void check_memory(std::span<const Given> all) {
  for (std::size_t i = 0; i < all.size(); ++i) {
    const Given& given = all[i];
    if (!given.has_elements()) continue;
    if (given.tensor->data == nullptr)
      fail(KILN_INVALID_ARGUMENT, "'{}' has elements, but its data pointer is null", given.name);
    if (!given.is_written) continue;
    if (const std::optional<std::size_t> axis = overlapping_axis(*given.tensor))
      fail(KILN_INVALID_ARGUMENT, "axis {} of '{}' overlaps itself, which an output cannot", *axis,
           given.name);
    for (const Given& earlier : all.first(i)) {
      if (earlier.has_elements() && tensors_overlap(*earlier.tensor, *given.tensor))
        fail(KILN_INVALID_ARGUMENT, "'{}' is in the memory of '{}'; a layer does not work in place",
             given.name, earlier.name);
    }
  }
}

}  // namespace

std::size_t layer_workspace_bytes(const Plan& plan, const kiln_disco_layer_call& call) {
  return static_cast<std::size_t>(Ways(Layer(plan, call)).take(Steps(plan, nullptr)));
}

void run_layer(const Plan& plan, const kiln_disco_layer_call& call, const kiln_call_options& options) {
  const Layer layer(plan, call);
  const std::array tensors = tensors_of(call);
  check_memory(tensors);
  const Ways ways(layer);
  if (const Count needed = ways.take(Steps(plan, nullptr)); needed > 0) {
    check_workspace(needed, options);
    for (const Given& given : tensors) {
      if (given.has_elements()) check_apart_from_workspace(given.name, *given.tensor, needed, options);
    }
  }
  ways.take(Steps(plan, &options));
}

}  // namespace kiln::core::disco
