#include <gtest/gtest.h>

#include <filesystem>
#include <numeric>
#include <vector>

#include "formats/onnx/edit/model_editor.h"
#include "formats/onnx/edit/tags.h"
#include "formats/onnx/format.h"
#include "io/input_file.h"
#include "kernels/convert.h"

namespace tensorblame::onnx {
namespace {

namespace fs = std::filesystem;

class Editor : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(temporary_directory); }
  void TearDown() override { fs::remove_all(temporary_directory); }

  fs::path write_model_file(const Message& message) const {
    FileWriter file(temporary_directory / "in.onnx");
    message.write(file);
    file.close();
    return temporary_directory / "in.onnx";
  }

  fs::path temporary_directory =
      fs::path(testing::TempDir()) / testing::UnitTest::GetInstance()->current_test_info()->name();
};

TEST_F(Editor, PreservesNonCanonicalEncoding) {
  using namespace std::string_view_literals;
  // Contains an overlong length, an overlong varint, a fixed-width field and descending tags.
  constexpr std::string_view kNonCanonicalBytes = "\x3a\x83\x00\x08\x81\x00\x15wxyz\x08\x07"sv;
  Message message(kNonCanonicalBytes);
  EXPECT_EQ(message.find_child(7)->get_integer(1), 1);
  message.set_field(1, 9);
  EXPECT_EQ(as_string_view(*Buffer::map_file(write_model_file(message))),
            std::string(kNonCanonicalBytes.substr(0, kNonCanonicalBytes.size() - 1)) + '\x09');
}

TEST_F(Editor, ExternalisesWeightsWhenModelExceedsSizeLimit) {
  std::vector<double> values(2000);
  std::iota(values.begin(), values.end(), 0);
  Message model;
  model.add_child(tag::model::kOpset).set_field(tag::opset::kVersion, 18);
  Message& weight = model.add_child(tag::model::kGraph).add_child(tag::graph::kInitializer);
  weight.set_field(tag::tensor::kName, "w");
  set_elements(weight, Tensor::from_floats(values, {2000}), DType::f32);
  const fs::path source_path = write_model_file(model);

  ModelEditor(source_path).save(temporary_directory / "whole.onnx", fs::file_size(source_path));
  EXPECT_FALSE(fs::exists(temporary_directory / "whole.onnx.data"));
  ModelEditor(source_path).save(temporary_directory / "split.onnx", fs::file_size(source_path) - 1);
  EXPECT_LT(fs::file_size(temporary_directory / "split.onnx"), 200);
  EXPECT_EQ(to_floats(get_model_format().read_model(temporary_directory / "split.onnx").values.front().constant),
            values);
}

}  // namespace
}  // namespace tensorblame::onnx
