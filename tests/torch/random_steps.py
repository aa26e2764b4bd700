"""Step templates for random programs. A step is discarded if PyTorch rejects it.

`{a|b}` selects one alternative. `{new SHAPE}` and `{ints HIGH, SHAPE}` create inputs; `s` is the shape of `{x}`. Any
other `{name}` calls `random_programs.TemplateExpander.draw_<name>`.
"""

VIEWS = """
{x}.{view|reshape}({reshaped})
{x}.{flatten()|flatten({axis})|contiguous()|detach()|squeeze()|squeeze({axis})|unsqueeze({axis})|mT|t()}
{x}.{permute({order})|transpose({axis}, {any_axis})|movedim({axis}, {any_axis})}
{x}[{slices}]
{x}[{slices}]
{x}.{select({axis}, {index})|narrow({axis}, {index}, {size})}
{x}.diagonal({integer}, {axis}, {any_axis})
{x}.unfold({axis}, {size}, {size})
{x}.{chunk|split|tensor_split}({size}, {axis})[{0|-1}]
{x}.unbind({axis})[{index}]
{x}.unflatten({axis}, ({size}, -1))
{x}.unsqueeze(0).expand({size}, *{x}.shape)
torch.broadcast_tensors({x}, {other})[{0|1}]
torch.meshgrid({x}, {new [{size}]}, indexing="{ij|xy}")[{0|1}]
torch.einsum("{ij->ji|...ij->...ji|ii->i|ijk->kij|...i|ba}", {x})
{x}.to({dtype}, copy={flag})
{x}.contiguous(memory_format=torch.channels_last)
"""

# These operators have bitwise-exact results.
EXACT = """
{x}.{neg|abs|sign|floor|ceil|round|trunc|relu|clone|isnan|isinf|isfinite|logical_not|bitwise_not}()
{x}.nan_to_num({number}, {number}, {number})
{x}.{eq|ne|lt|le|gt|ge}({operand})
{x}.{logical_and|logical_or|logical_xor|minimum|maximum}({other})
{x}.{__and__|__or__|__xor__}({{other}|{integer}})
{x} * 1 {<<|>>} {size}
{x}.clamp({{number}|None}, {{number}|None})
{x}.clamp({other}, {{other}|None})
F.{relu6({x})|hardtanh({x}, -{size}, {number})|threshold({x}, {number}, {number})}
torch.where({mask}, {x}, {operand})
{x}.masked_fill({mask}, {number})
torch.isin({x}, {operand}, invert={flag})
torch.bucketize({x}.contiguous(), {new [{size}]}.nan_to_num().sort().values, right={flag})
{x}.{amax|amin|all|any}({axes}, keepdim={flag})
{x}.{max|min}({axis}, keepdim={flag})[{0|1}]
{x}.{argmax|argmin}({{axis}|None}, keepdim={flag})
{x}.{max()|min()|count_nonzero({axis})}
{x}.sort(dim={axis}, descending={flag}, stable=True)[{0|1}]
{x}.topk({size}, {axis}, largest={flag}).values
torch.{cat|stack}([{x}, {same}], {axis})
{x}.{flip({axes})|roll({integer}, {axis})|roll({integer})|tril({integer})|triu({integer})|tile(({size}, {size}))}
{x}.repeat_interleave({size}, {{axis}|None})
F.pad({x}, [{integer}, {integer}{|, {integer}, {integer}}], value={number})
F.pad({x}, [{size}, {integer}{|, {size}, 0}], "{reflect|replicate}")
F.pad({x}, [{size}, {0|1}{|, {size}, 0}], "circular")
F.{pixel_shuffle|pixel_unshuffle}({x}, 2)
{x}.index_select({axis}, {ints s[{axis}], [{size}]})
{x}.{gather({axis}, {ints s[{axis}], s})|take_along_dim({ints s[{axis}], s}, {axis})}
{x}[{|:, |..., }{ints min(s), [{size}, 1]}{|, {ints min(s), [{size}]}|, :, -{ints min(s), [{size}]}}]
{x}.scatter({axis}, {ints s[{axis}], s}, {number})
{x}.scatter_reduce({axis}, {ints s[{axis}], s}, {new s}, "{amin|amax}", include_self={flag})
{x}.index_fill({axis}, {ints s[{axis}], [{size}]}, {number})
F.embedding({ints s[0], [{size}, {size}]}, {x})
F.max_pool{1|2|3}d({x}, {size}, {size}, {0|1}, {1|2}, ceil_mode={flag})
F.adaptive_max_pool{1d({x}, {size})|2d({x}, ({size}, {size}))}
F.interpolate({x}, {size={size} + {size}|scale_factor={0.6|1.5|2.0|2.7}}, mode="{nearest|nearest-exact}")
F.unfold({x}, ({size}, {size}), {1|2}, {0|1}, {size})
{x}.{new_full([{size}], {number})|new_ones([{size}])|new_zeros([])}
torch.full_like({x}, {number})
"""

ROUNDED = """
{x} {+|-|*|/} {operand}
{x} {+|-|*|/} {operand}
{number} {+|-|*|/} {x}
{x}.{add|sub}({operand}, alpha={number})
{x} {//|%} {operand}
{x}.{fmod({operand})|div({operand}, rounding_mode="{floor|trunc}")}
{x} ** {{other}|{number}|0.5|-0.5|2|3|-1}
{size} ** {x}
{x}.{atan2|copysign}({other})
{x}.{addcmul|addcdiv}({other}, {other}, value={number})
{x}.{exp|exp2|expm1|log|log2|log10|log1p|sqrt|rsqrt|reciprocal|square|erf|erfc|sigmoid}()
{x}.{sin|cos|tan|asin|acos|atan|sinh|cosh|tanh|asinh|acosh|atanh}()
F.{leaky_relu({x}, {number})|elu({x}, {number})|selu({x})|hardsigmoid({x})|logsigmoid({x})|glu({x}, {axis})}
F.softplus({x}, {size}, {2|20})
{x}.{sum|mean|logsumexp}({axes}, keepdim={flag})
{x}.{sum()|mean()|prod({axis})|sum({axis}, dtype=torch.float64)}
{x}.{cumsum|cumprod|softmax|log_softmax}({axis})
{x}.diff({1|2}, {axis})
{x}.scatter_add({axis}, {ints s[{axis}], s}, {new s})
{x}.scatter_reduce({axis}, {ints s[{axis}], s}, {new s}, "{sum|prod|mean}", include_self={flag})
{x}.index_put(({ints s[0], [{size}]},), {new s[1:]}, accumulate=True)
{x} + torch.{arange(|linspace({number}, {number}, |eye(}{x}.shape[-1], dtype=torch.float64)
"""

# The results of these operators for non-finite inputs are implementation-defined.
FINITE_ONLY = """
F.{gelu({x}, approximate="{none|tanh}")|silu({x})|mish({x})|hardswish({x})|celu({x}, {size})}
F.prelu({x}, {new {[1]|s[1:2]}})
{x}.lerp({new s}, {number})
{x}.{var|std}({axes}, correction={0|1|2}, keepdim={flag})
torch.linalg.vector_norm({x}, {0|1|2|3|torch.inf}, {axes}, keepdim={flag})
F.normalize({x}, {1|2}, {axis})
{x} @ {new {s[-1:]|[s[-1], {size}]|[{size}, 1, s[-1], {size}]}}
{x} @ {x}.mT
F.linear({x}, {new [3, s[-1]]}, {{new [3]}|None})
torch.addmm({new [{1|3}]}, {x}, {new [s[1], 3]}, beta={number}, alpha={number})
torch.baddbmm({new [3]}, {x}, {new [s[0], s[2], 3]}, beta={number}, alpha={number})
torch.einsum("{...i,...i|...ij,...kj->...ki|i...,j...->ij|ab,cb->b}", {x}, {new s})
torch.cdist({x}, {new [{size}, s[-1]]}, {1.0|2.0|3.0})
F.layer_norm({x}, {x}.shape[-1:], {{new s[-1:]}|None}, {{new s[-1:]}|None}, {1e-5|0.1})
F.rms_norm({x}, {x}.shape[-2:], {{new s[-2:]}|None}, {1e-5|0.1})
F.group_norm({x}, {1|2}, {new s[1:2]}, {new s[1:2]}, {1e-5|0.1})
F.{batch_norm|instance_norm}({x}, {new s[1:2]}, {new s[1:2]}.abs(), {{new s[1:2]}|None}, None, {flag}, 0.3, 0.1)
F.conv1d({x}, {new [4, s[1], {size}]}, {{new [4]}|None}, {1|2}, {0|1|2|"same"}, {1|2})
F.conv2d({x}, {new [4, s[1] // 2, {size}, {size}]}, {new [4]}, ({size}, 1), ({0|1}, 2), {1|2}, 2)
F.conv2d({x}, {new [s[1], 1, {size}, {size}]}, None, {1|2}, {0|1|"same"}, {1|2}, {x}.shape[1])
F.conv3d({x}, {new [2, s[0], 2, {size}, 1]}, None, {1|2}, {0|1})
F.conv_transpose1d({x}, {new [s[1], 2, {size}]}, {new [2]}, {size}, {0|1}, {0|1}, 1, {1|2})
F.conv_transpose2d({x}, {new [s[1], 2, {size}, {size}]}, None, {size}, {0|1}, {0|1}, {1|2}, {1|2})
F.max_pool{1|2|3}d({x}, {size}, {size}, {{0|1}, 1|0, 2}, {flag}, True)[1]
F.avg_pool{1|2|3}d({x}, {size}, {size}, {0|1}, {flag}, {flag})
F.adaptive_avg_pool{1|2|3}d({x}, {size})
F.interpolate({x}, {size={1|2|5|8}|scale_factor={0.6|1.1|2.7}}, mode="{|bi}{linear|cubic}", align_corners={flag})
F.interpolate({x}, {size={1|2|5|8}|scale_factor={0.6|1.1|2.7}}, mode="{bilinear|bicubic}", antialias=True)
F.grid_sample({x}, {new [s[0], 2, 3, 2]}, "{bilinear|bicubic}", "{zeros|border|reflection}", {flag})
F.scaled_dot_product_attention({x}, {new s}, {new s}, {None|{new [s[-2]]}|{ints 2, s[-2:-1] * 2} > 0}, {|scale=0.3})
F.scaled_dot_product_attention({x}, {new s}, {new s}, is_causal=True)
F.cross_entropy({x}, {ints s[1], s[:1] + s[2:]}, reduction="{none|mean|sum}", {ignore_index=0|label_smoothing=0.2})
F.{mse_loss|l1_loss}({x}, {new s}, reduction="{none|mean|sum}")
"""

EXACT_WRITES = """
{x}.{neg_|abs_|relu_|floor_|ceil_|sign_|zero_|tril_|logical_not_|bitwise_not_}()
{x}.{fill_({number})|copy_({new s[1:]})|clamp_({number})|masked_fill_({mask}, {number})}
{x}[{slices}] = {{number}|{new []}}
{x}[{mask}] = {number}
{x}[{ints s[0], [{size}]}] = {{number}|{new s[1:]}}
{x}.{scatter_({axis}, {ints s[{axis}], s}, {number})|index_fill_({axis}, {ints s[{axis}], [2]}, {number})}
{x} {^=|&=|<<=} {size}
"""

ROUNDED_WRITES = """
{x} {+=|-=|*=|/=|%=|//=} {operand}
{x}[{slices}] {+=|*=} {number}
{x}.{exp_|tanh_|sigmoid_|sin_|sqrt_|square_|reciprocal_}()
{x}.{cumsum_({axis})|addcmul_({other}, {other})|scatter_add_({axis}, {ints s[{axis}], s}, {new s})}
"""
