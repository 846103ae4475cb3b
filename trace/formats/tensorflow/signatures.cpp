#include "trace/formats/tensorflow/signatures.hpp"

#include <deque>
#include <map>

#include "base/immortal.hpp"
#include "trace/formats/words.hpp"

namespace reel::detail {
namespace {

// An output is NAME:TYPE, NAME:COUNT*TYPE or NAME:[TYPES]. A TYPE is one, an attribute, or
// ATTRIBUTE=DEFAULT. An op that is not here has "output:T". T is float32 by default.
constexpr std::pair<std::string_view, std::string_view> outputs_and_ops[] = {
    {"",
     "Assert AssignAddVariableOp AssignSubVariableOp AssignVariableOp ControlTrigger "
     "DisableCopyOnRead NoOp PrintV2 ResourceApplyAdaMax ResourceApplyAdadelta "
     "ResourceApplyAdagrad ResourceApplyAdagradV2 ResourceApplyAdam "
     "ResourceApplyCenteredRMSProp ResourceApplyFtrl ResourceApplyGradientDescent "
     "ResourceApplyKerasMomentum ResourceApplyMomentum ResourceApplyRMSProp ResourceScatterAdd"
     " ResourceScatterMax ResourceScatterMin ResourceScatterNdAdd ResourceScatterNdSub "
     "ResourceScatterNdUpdate ResourceScatterSub ResourceScatterUpdate "
     "ResourceSparseApplyAdadelta ResourceSparseApplyAdagrad ResourceSparseApplyAdagradV2 "
     "ResourceSparseApplyCenteredRMSProp ResourceSparseApplyFtrl "
     "ResourceSparseApplyKerasMomentum ResourceSparseApplyMomentum ResourceSparseApplyRMSProp "
     "ResourceStridedSliceAssign SaveV2 StackClose StackCloseV2 TensorArrayClose "
     "TensorArrayCloseV2 TensorArrayCloseV3"},
    {"activations:T", "Elu LeakyRelu Relu Relu6 Selu Softplus Softsign"},
    {"alg:INT32", "StatelessRandomGetAlg"},
    {"backprops:T", "EluGrad LeakyReluGrad Relu6Grad ReluGrad SeluGrad SoftplusGrad SoftsignGrad"},
    {"band:T", "BatchMatrixBandPart MatrixBandPart"},
    {"bins:T", "Bincount"},
    {"components:[output_types]", "OptionalGetValue"},
    {"crops:FLOAT", "CropAndResize"},
    {"dense:T", "SparseToDense"},
    {"diagonal:T", "BatchMatrixDiagPart DiagPart MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3"},
    {"dx:T dm:T dv:T db:T dg:T", "BatchNormWithGlobalNormalizationGrad"},
    {"e:T v:T", "BatchSelfAdjointEigV2 SelfAdjointEigV2"},
    {"elem:elem_type", "StackPop StackPopV2"},
    {"element_shape:shape_type", "TensorListElementShape"},
    {"flow_out:FLOAT",
     "TensorArrayScatter TensorArrayScatterV2 TensorArrayScatterV3 TensorArraySplit "
     "TensorArraySplitV2 TensorArraySplitV3 TensorArrayUnpack TensorArrayWrite "
     "TensorArrayWriteV2 TensorArrayWriteV3"},
    {"grad_handle:RESOURCE flow_out:FLOAT", "TensorArrayGradV3"},
    {"grad_handle:STRING", "TensorArrayGrad TensorArrayGradV2"},
    {"handle:RESOURCE", "StackV2"},
    {"handle:RESOURCE flow:FLOAT", "TensorArrayV3"},
    {"handle:STRING", "Stack TensorArray TensorArrayV2"},
    {"handle:VARIANT", "EmptyTensorList TensorListReserve"},
    {"has_value:BOOL", "OptionalHasValue"},
    {"index:INT64", "Where"},
    {"is_initialized:BOOL", "IsVariableInitialized VarIsInitializedOp"},
    {"item:element_dtype", "TensorListGetItem"},
    {"key:UINT64 counter:UINT64", "StatelessRandomGetKeyCounter"},
    {"key:UINT64 counter:UINT64 alg:INT32", "StatelessRandomGetKeyCounterAlg"},
    {"length:INT32", "TensorListLength"},
    {"logsoftmax:T", "LogSoftmax"},
    {"loss:T backprop:T", "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits"},
    {"merged:T", "DynamicStitch ParallelDynamicStitch"},
    {"offset:N*shape_type=INT32", "ConcatOffset"},
    {"optional:VARIANT", "OptionalFromValue OptionalNone"},
    {"out:T",
     "ApplyAdaMax ApplyAdadelta ApplyAdagrad ApplyAdagradV2 ApplyAdam ApplyCenteredRMSProp "
     "ApplyFtrl ApplyGradientDescent ApplyMomentum ApplyRMSProp Cumprod Cumsum "
     "SparseApplyAdadelta SparseApplyAdagrad SparseApplyAdagradV2 SparseApplyCenteredRMSProp "
     "SparseApplyFtrl SparseApplyMomentum SparseApplyRMSProp"},
    {"out:T idx:out_idx=INT32", "ListDiff"},
    {"out:dtype=INT32", "HistogramFixedWidth"},
    {"output:BOOL", "All Any LoopCond"},
    {"output:FLOAT", "CropAndResizeGradBoxes"},
    {"output:INT32", "Rank"},
    {"output:N*out_type=INT32", "ShapeN"},
    {"output:STRING", "StringFormat"},
    {"output:T value_index:INT32", "Merge RefMerge"},
    {"output:Tidx=INT32", "Range"},
    {"output:Tout", "BatchMatMulV3 RandomUniformInt"},
    {"output:Tparams", "Gather GatherNd GatherV2"},
    {"output:[T]", "IdentityN StatelessWhile While"},
    {"output:[Tout]", "Case If PartitionedCall StatefulPartitionedCall StatelessCase StatelessIf"},
    {"output:dtype",
     "Const HostConst Placeholder PlaceholderV2 PlaceholderWithDefault RandomStandardNormal "
     "RandomUniform ResourceGather ResourceGatherNd StatelessRandomGammaV2 "
     "StatelessRandomUniformInt StatelessRandomUniformIntV2 TruncatedNormal"},
    {"output:dtype=FLOAT",
     "StatelessRandomNormal StatelessRandomNormalV2 StatelessRandomUniform "
     "StatelessRandomUniformV2 StatelessTruncatedNormal StatelessTruncatedNormalV2"},
    {"output:num*T", "Unpack"},
    {"output:num_split*T", "Split SplitV"},
    {"output:out_type=INT32", "LowerBound Shape Size UpperBound VariableShape"},
    {"output:output_dtype=INT64", "Multinomial"},
    {"output:output_type=INT64", "ArgMax ArgMin"},
    {"output_false:T output_true:T", "RefSwitch Switch"},
    {"output_handle:VARIANT",
     "TensorListFromTensor TensorListPushBack TensorListResize TensorListScatter "
     "TensorListScatterIntoExistingList TensorListScatterV2 TensorListSetItem TensorListSplit"},
    {"output_handle:VARIANT tensor:element_dtype", "TensorListPopBack"},
    {"output_ref:T",
     "Assign AssignAdd AssignSub ScatterAdd ScatterMax ScatterMin ScatterNdAdd ScatterNdSub "
     "ScatterNdUpdate ScatterSub ScatterUpdate StridedSliceAssign"},
    {"outputs:num_partitions*T", "DynamicPartition"},
    {"patches:T", "ExtractImagePatches"},
    {"precision:BOOL", "InTopK InTopKV2"},
    {"product:FLOAT", "SparseMatMul"},
    {"product:T", "Cross MatMul SparseTensorDenseMatMul"},
    {"q:T r:T", "Qr"},
    {"r0:T=INT32", "BroadcastArgs"},
    {"r0:T=INT32 r1:T=INT32", "BroadcastGradientArgs"},
    {"ref:dtype", "Variable VariableV2"},
    {"resized_images:FLOAT", "ResizeBilinear"},
    {"resized_images:T", "ResizeNearestNeighbor"},
    {"resource:RESOURCE", "VarHandleOp"},
    {"result:T", "BatchNormWithGlobalNormalization"},
    {"result_indices:INT64 result_values:T result_shape:INT64", "DenseToDenseSetOperation"},
    {"s:T u:T v:T", "BatchSvd Svd"},
    {"selected_indices:INT32", "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3"},
    {"selected_indices:INT32 valid_outputs:INT32", "NonMaxSuppressionV4"},
    {"sign:T log_abs_determinant:T", "LogMatrixDeterminant"},
    {"size:INT32", "TensorArraySize TensorArraySizeV2 TensorArraySizeV3"},
    {"softmax:T", "Softmax"},
    {"sum:T", "AccumulateNV2 AddN"},
    {"summary:STRING", "HistogramSummary ImageSummary MergeSummary ScalarSummary TensorSummaryV2"},
    {"tensor:element_dtype", "TensorListStack"},
    {"tensor:element_dtype lengths:INT64", "TensorListConcat TensorListConcatV2"},
    {"tensors:[dtypes]", "RestoreV2"},
    {"value:dtype",
     "ReadVariableOp TensorArrayGather TensorArrayGatherV2 TensorArrayGatherV3 TensorArrayPack"
     " TensorArrayRead TensorArrayReadV2 TensorArrayReadV3"},
    {"value:dtype lengths:INT64", "TensorArrayConcat TensorArrayConcatV2 TensorArrayConcatV3"},
    {"values:T indices:INT32", "TopK"},
    {"values:T indices:index_type=INT32", "TopKV2"},
    {"values:element_dtype", "TensorListGather"},
    {"x_backprop:T scale_backprop:T offset_backprop:T reserve_space_3:T reserve_space_4:T",
     "FusedBatchNormGrad"},
    {"x_backprop:T scale_backprop:U offset_backprop:U reserve_space_3:U reserve_space_4:U",
     "FusedBatchNormGradV2"},
    {"x_backprop:T scale_backprop:U offset_backprop:U reserve_space_4:U reserve_space_5:U",
     "FusedBatchNormGradV3"},
    {"y:BOOL", "IsFinite IsInf IsNan LogicalNot"},
    {"y:DstT", "Cast"},
    {"y:T",
     "Abs Acos Acosh Asin Asinh Atan Atanh Ceil ConjugateTranspose Cos Cosh DeepCopy Digamma "
     "Erf Erfc Exp Expm1 Floor Inv Invert Lgamma Log Log1p Neg OnesLike Reciprocal Rint Round "
     "Rsqrt Sigmoid Sign Sin Sinh Sqrt Square Tan Tanh Transpose ZerosLike"},
    {"y:T batch_mean:T batch_variance:T reserve_space_1:T reserve_space_2:T", "FusedBatchNorm"},
    {"y:T batch_mean:U batch_variance:U reserve_space_1:U reserve_space_2:U", "FusedBatchNormV2"},
    {"y:T batch_mean:U batch_variance:U reserve_space_1:U reserve_space_2:U reserve_space_3:U",
     "FusedBatchNormV3"},
    {"y:T idx:out_idx=INT32", "Unique"},
    {"y:T idx:out_idx=INT32 count:out_idx=INT32", "UniqueWithCounts"},
    {"y:T=INT32", "InvertPermutation"},
    {"z:BOOL",
     "ApproximateEqual Equal Greater GreaterEqual Less LessEqual LogicalAnd LogicalOr NotEqual"},
    {"z:T",
     "Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Div DivNoNan FloorDiv FloorMod InvGrad "
     "LeftShift Maximum Minimum Mod Mul MulNoNan Polygamma Pow RealDiv ReciprocalGrad "
     "RightShift RsqrtGrad SigmoidGrad SqrtGrad SquaredDifference Sub TanhGrad TruncateDiv "
     "TruncateMod Xdivy Xlog1py Xlogy"},
};

void add_output(std::string_view text, schema::OpDef& signature) {
  const auto take_until = [&](char mark) {
    const std::size_t at = text.find(mark);
    const std::string taken(text.substr(0, at == std::string_view::npos ? 0 : at));
    if (at != std::string_view::npos) text.remove_prefix(at + 1);
    return taken;
  };
  schema::OpDef::Argument& output = *signature.add_output_arg();
  output.set_name(take_until(':'));
  if (text.starts_with('[')) {
    return output.set_type_list_attr(std::string(text.substr(1, text.size() - 2)));
  }
  output.set_number_attr(take_until('*'));
  output.set_type_attr(take_until('='));
  schema::DataType type{};
  if (schema::DataType_Parse("DT_" + std::string(text), &type)) return output.set_type(type);
  output.set_type_attr(std::string(text));
  output.set_type(schema::DT_FLOAT);
}

struct Signatures {
  Signatures() {
    add_output("output:T", usual);
    for (const auto& [outputs, ops] : outputs_and_ops) {
      schema::OpDef& signature = distinct.emplace_back();
      for (const std::string_view output : words_of(outputs)) add_output(output, signature);
      for (const std::string_view op : words_of(ops)) by_type.emplace(op, &signature);
    }
  }

  schema::OpDef usual;
  std::deque<schema::OpDef> distinct;
  std::map<std::string_view, const schema::OpDef*> by_type;
};

const schema::AttrValue& given_or_default(const schema::OpDef& signature, const Attrs& node,
                                          const std::string& name) {
  if (const schema::AttrValue* given = node.find(name)) return *given;
  for (const auto& declared : signature.attr()) {
    if (declared.name() == name) return declared.default_value();
  }
  return schema::AttrValue::default_instance();
}

}  // namespace

const schema::OpDef& signature_of(std::string_view type) {
  const auto& signatures = immortal<Signatures>();
  const auto found = signatures.by_type.find(type);
  return found == signatures.by_type.end() ? signatures.usual : *found->second;
}

std::vector<OutputGroup> output_groups(const schema::OpDef& signature, const Attrs& node) {
  std::vector<OutputGroup> groups;
  int total = 0;
  for (const auto& output : signature.output_arg()) {
    const auto attribute = [&](const std::string& name) -> auto& {
      return given_or_default(signature, node, name);
    };
    std::vector<int>& types = groups.emplace_back(OutputGroup{output.name(), {}}).types;
    if (!output.type_list_attr().empty()) {
      const auto& listed = attribute(output.type_list_attr()).list().type();
      types.assign(listed.begin(), listed.end());
      total = output_count(total + std::ssize(types));
      continue;
    }
    const int given =
        output.type_attr().empty() ? schema::DT_INVALID : attribute(output.type_attr()).type();
    types.assign(output.number_attr().empty()
                     ? 1
                     : std::max(output_count(attribute(output.number_attr()).i()), 0),
                 given != schema::DT_INVALID ? given : output.type());
    total = output_count(total + std::ssize(types));
  }
  return groups;
}

}  // namespace reel::detail
