// A whole model: its inputs, weights and nodes, each under its name.
#include "trace/formats/onnx/import/importer.hpp"

#include <reel/collection.hpp>

#include "core/limits.hpp"
#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "ops/state.hpp"
#include "state/names.hpp"
#include "state/variable.hpp"
#include "trace/formats/onnx/import/rules/shared.hpp"
#include "trace/formats/onnx/import/translator.hpp"
#include "trace/graph/late.hpp"

namespace reel::detail::onnx {
namespace {

// The graph keeps no copy of the value. Each session, and the initializer, get it from the file.
Variable variable_from(const std::shared_ptr<const StoredModel>& model, const TensorProto& stored,
                       const std::string& name) {
  const InitScope lifted;
  const Spec spec = model->spec_of(stored);
  const auto slot = std::make_shared<VariableSlot>(name, spec);
  slot->trainable = true;
  slot->home = current_context().registry;
  slot->fresh_value = [model, &stored] {
    return about("the tensor", stored.name(), [&] { return model->tensor_in(stored); });
  };
  GraphState& graph = recording_graph();
  const Tensor handle = handle_for(slot, false);
  graph.rename(graph.record({variable_handle_op, InputList()}, {&handle, 1}).index, name);
  Variable variable = variable_of(handle);

  Context context = derived_context();
  context.name_scope = name + '/';
  const Scope names = open_scope(std::move(context));
  const LateOp first{[read = slot->fresh_value](Inputs) { return Tensors{read()}; }, {spec}};
  slot->initializer =
      apply(assign_op, {handle, apply_late(first, {tensor(false)}, false)[0]}, {}, "Assign");
  add_to_collection(keys::global_variables, variable);
  add_to_collection(keys::trainable_variables, variable);
  graph.registry().shared_variables.emplace(name, Registry::Shared{variable, {}});
  return variable;
}

// PyTorch notes the modules that a node came from, as in "['', 'encoder', 'encoder.0', 'add']".
std::string module_of(const NodeProto& node) {
  for (const Entry& entry : node.metadata_props()) {
    const std::string& list = entry.value();
    const std::size_t end = list.rfind("', '");
    if (entry.key() != "pkg.torch.onnx.name_scopes" || end == std::string::npos || end == 0)
      continue;
    const std::size_t start = list.rfind('\'', end - 1) + 1;
    std::string module = list.substr(start, end - start);
    std::ranges::replace(module, '.', '/');
    return module + '/';
  }
  return {};
}

class ModelImport {
 public:
  ModelImport(const std::shared_ptr<const StoredModel>& model, const ImportOptions& options)
      : import_(model), file_(model->proto().graph()) {
    for (const auto& [original, replacement] : options.inputs)
      add_replacement(original, replacement);
    translator_.declare(file_.value_info());
    translator_.declare(file_.output());
  }

  ImportedGraph run() {
    reserve_names();
    ModelSignature signature;
    std::unordered_map<std::string_view, Shape> inputs;
    for (const ValueInfoProto& input : file_.input()) {
      if (input.type().tensor_type().has_shape())
        inputs.emplace(input.name(), shape_in(input.type().tensor_type()));
    }
    for (const TensorProto& stored : file_.initializer()) {
      const int first_new = graph_.size();
      Value value = import_.initializer(stored, [&] { return names_.at(stored.name()); });
      // It may be only the default of an input with free sizes.
      if (const auto input = inputs.find(stored.name());
          input != inputs.end() && !import_.made.contains(&stored) && !input->second.is_known() &&
          input->second.compatible_with(value.tensor.shape())) {
        value.tensor = feedable(value.tensor, input->second);
      }
      import_.made.contains(&stored) ? define(stored.name(), value)
                                     : name(stored.name(), value, first_new);
    }
    for (const SparseTensorProto& sparse : file_.sparse_initializer()) {
      const std::string& own = sparse.values().name();
      name(own, about("the tensor", own, [&] { return import_.model->tensor_in(sparse); }),
           graph_.size());
    }
    for (const ValueInfoProto& input : file_.input()) {
      // One that has an initializer can still be fed.
      if (translator_.defines(input.name())) continue;
      about("the input", input.name(), [&] { add_input(input); });
      signature.inputs.emplace(input.name(), names_.at(input.name()) + ":0");
    }
    for (const NodeProto* node : in_running_order(file_.node())) add_node(*node);
    for (const ValueInfoProto& output : file_.output()) {
      if (!translator_.defines(output.name())) {
        fail<BadGraph>("nothing gives the output {:?}", output.name());
      }
      signature.outputs.emplace(output.name(), names_.at(output.name()) + ":0");
    }
    if (!replaced_.empty()) fail<NotFound>("the file has no tensor {:?}", replaced_.begin()->first);

    std::optional<Saver> saver;
    if (!import_.variables.empty()) saver.emplace(SaverOptions{.renamed = import_.variables});
    for (const auto& [spelling, node] : names_) {
      graph_.add_spelling(import_.prefix + std::string(spelling), node);
    }
    return {import_.prefix, saver, {{"serving_default", signature}}};
  }

 private:
  void add_replacement(const Fetch& original, const Fetch& replacement) {
    const auto* given = std::get_if<std::string>(&Access::value(original));
    if (given == nullptr) fail("import_graph: what is replaced in a file is given by its name");
    if (const auto* variable = std::get_if<Variable>(&Access::value(replacement))) {
      replaced_[*given] = variable->read();
    } else if (const auto* tensor = std::get_if<Tensor>(&Access::value(replacement))) {
      listeners.recorder->made(replaced_[*given] = *tensor);
    } else {
      fail("the replacement for \"{}\" must be a tensor or a variable", *given);
    }
  }

  // All are reserved first, so that no helper takes one. Names that are legal as they are go first.
  void reserve_names() {
    std::vector<std::pair<std::string_view, std::string>> wanted;
    const auto want = [&](std::string_view spelling, const std::string& scope) {
      if (spelling.empty()) fail<BadGraph>("an input, an output or an initializer has no name");
      const std::string_view bare =
          spelling.substr(0, spelling.size() - (spelling.ends_with(":0") ? 2 : 0));
      const bool has_letters = bare.find_first_not_of('/') != std::string_view::npos;
      wanted.emplace_back(spelling, legal_name(scope + std::string(has_letters ? bare : "_")));
    };
    for (const ValueInfoProto& input : file_.input()) want(input.name(), "");
    for (const ValueInfoProto& output : file_.output()) want(output.name(), "");
    for (const TensorProto& stored : file_.initializer()) want(stored.name(), "");
    for (const SparseTensorProto& sparse : file_.sparse_initializer())
      want(sparse.values().name(), "");
    for (const NodeProto& node : file_.node()) {
      for (const std::string& output : node.output()) {
        if (!output.empty()) want(output, module_of(node));
      }
    }
    Registry& registry = graph_.registry();
    std::vector<bool> taken(wanted.size());
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      taken[i] = registry.names.contains(import_.prefix + wanted[i].second);
    }
    NameSet seen;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      const auto& [spelling, legal] = wanted[i];
      // Those that differ only in case both stay.
      if (seen.insert(spelling).second && spelling == legal && !taken[i]) {
        registry.reserve_name(names_[spelling] = import_.prefix + legal);
      }
    }
    for (const auto& [spelling, legal] : wanted) {
      if (!names_.contains(spelling))
        names_[spelling] = registry.reserve_name(import_.prefix + legal);
    }
  }

  void add_input(const ValueInfoProto& input) {
    if (!input.has_type()) {
      fail<BadGraph>("it has no type");
    }
    auto [value, spec] = declared_value(input.type());
    if (value.is_optional && !value.is_sequence && value.item_shape) {
      return add_optional_input(input.name(), value);
    }
    const int first_new = graph_.size();
    value.tensor = symbol(spec);
    graph_.record({placeholder_op, InputList()}, {&value.tensor, 1});
    name(input.name(), std::move(value), first_new);
  }

  // It is fed as a tensor, or not at all. Its default has a shape that no real one has.
  void add_optional_input(const std::string& spelling, const Value& declared) {
    const Shape absent(Dims(most_axes, 0));
    const int first_new = graph_.size();
    name(spelling, feedable(zeros(absent, declared.item_type), Shape::any()), first_new);
    const Tensor given = translator_.value_of(spelling).tensor;
    Value optional = optional_of(given);
    optional.item_shape = declared.item_shape;
    optional.tensor =
        resized_list(optional.tensor, cast(size_of(shape_of(given)) != most_axes, int64));
    translator_.define(spelling, optional);
  }

  void add_node(const NodeProto& node) {
    const auto first = std::ranges::find_if_not(node.output(), &std::string::empty);
    if (first == node.output().end()) return;
    Context context = derived_context();
    context.name_scope = names_.at(*first) + '/';
    const Scope scope = open_scope(std::move(context));
    const int first_new = graph_.size();
    const Values values = translator_.translate(node);
    for (int i = 0; i < node.output_size(); ++i) {
      if (node.output(i).empty()) continue;
      if (translator_.defines(node.output(i))) {
        fail<BadGraph>("{}: {:?} is given twice", described(node), node.output(i));
      }
      // A node of several outputs may use one to compute another, which a feed must not change.
      name(node.output(i), values[i], node.output_size() == 1 ? first_new : graph_.size());
    }
  }

  // Gives the value a node of its own, unless it has one from `first_new` on.
  void name(const std::string& spelling, Value value, int first_new) {
    Tensor& x = value.tensor;
    if (!body(x).recorded()) {
      x = constant(x);
    } else if (const int node = endpoint_of(x).node;
               node < first_new || graph_.node(node).outputs.size() > 1) {
      x = apply(identity_op, {x}, {}, "Identity");
    }
    graph_.rename(endpoint_of(x).node, names_.at(spelling));
    if (value.items) graph_.prevent_feeding_only(endpoint_of(x).node);
    define(spelling, std::move(value));
  }

  void define(const std::string& spelling, Value value) {
    for (const std::string& key : {spelling, spelling + ":0"}) {
      if (const auto found = replaced_.extract(key)) {
        require_replacement(found.mapped(), value.tensor);
        value.tensor = found.mapped();
        value.items = nullptr;
      }
    }
    translator_.define(spelling, std::move(value));
  }

  Import import_;
  const GraphProto& file_;
  GraphState& graph_ = recording_graph();
  Opsets opsets_ = opsets_in(import_.model->proto().opset_import());
  Translator translator_{import_, opsets_};
  std::map<std::string, Tensor> replaced_;
  std::unordered_map<std::string_view, std::string> names_;  // of nodes, by the file's names
};

}  // namespace

Import::Import(std::shared_ptr<const StoredModel> its_model)
    : ImportLimits(its_model->proto().graph().node_size()),
      model(std::move(its_model)),
      functions(model->proto()),
      trainable(trainable_initializers(model->proto(), functions)),
      prefix(current_context().name_scope) {}

Value Import::initializer(const TensorProto& stored, const std::function<std::string()>& name) {
  return about("the tensor", stored.name(), [&]() -> Value {
    const Spec spec = model->spec_of(stored);
    const FileType& type = file_type(stored.data_type());
    if (!trainable.contains(&stored) || !is_floating(spec.dtype) || type.is_narrow() ||
        spec.shape.size() == 0) {
      return {model->tensor_in(stored), type};
    }
    if (!made.contains(&stored)) {
      const Variable& variable = made[&stored] = variable_from(model, stored, name());
      // Subgraphs may repeat a name.
      if (!variables.emplace(stored.name(), variable).second) {
        variables.emplace(key_of(variable).substr(prefix.size()), variable);
      }
    }
    Context context = derived_context();
    context.name_scope = key_of(made[&stored]) + '/';
    const Scope names = open_scope(std::move(context));
    return made[&stored].read();
  });
}

ImportedGraph import_model(const std::shared_ptr<const StoredModel>& model,
                           const ImportOptions& options) {
  return ModelImport(model, options).run();
}

}  // namespace reel::detail::onnx
