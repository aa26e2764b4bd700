#include <zip.h>

#include <algorithm>
#include <deque>
#include <exception>
#include <utility>

#include "io/containers.h"
#include "io/element_stream.h"
#include "io/npy.h"
#include "io/zip_reader.h"
#include "io/zip_source.h"
#include "support/fail.h"

namespace tensorblame {
namespace {

using zips::Archive;
using zips::open_archive;
using zips::Source;

constexpr std::string_view kNpySuffix = ".npy";

// Routes libzip's output through FileWriter. Unbuffered, libzip's writes of a few kilobytes dominate its run time.
class ArchiveSink : public Source {
 public:
  ArchiveSink(FileWriter& file, std::exception_ptr& exception)
      : Source(ZIP_SOURCE_SUPPORTS_WRITABLE, exception), file_(file) {}

 private:
  zip_int64_t handle_command(zip_source_cmd_t command, void* data, size_t size) override {
    if (command == ZIP_SOURCE_WRITE) {
      file_.write({static_cast<const char*>(data), size});
      end_offset_ = std::max(end_offset_, file_.position());
      return static_cast<zip_int64_t>(size);
    }
    if (command == ZIP_SOURCE_SEEK_WRITE) {
      const zip_int64_t target = zip_source_seek_compute_offset(file_.position(), end_offset_, data, size, nullptr);
      if (target < 0) return -1;
      file_.seek(target);
    }
    return command == ZIP_SOURCE_TELL_WRITE ? static_cast<zip_int64_t>(file_.position()) : 0;
  }

  FileWriter& file_;
  size_t end_offset_ = 0;
};

// One array of an archive. The tensor is requested only when libzip starts to read this member.
class MemberSource : public Source {
 public:
  MemberSource(std::function<Tensor()> tensor_factory, std::exception_ptr& exception)
      : Source(ZIP_SOURCE_SUPPORTS_READABLE, exception), tensor_factory_(std::move(tensor_factory)) {}

 private:
  zip_int64_t handle_command(zip_source_cmd_t command, void* data, size_t size) override {
    if (command == ZIP_SOURCE_OPEN) {
      const Tensor tensor = tensor_factory_();
      pending_bytes_ = header_ = format_npy_header(to_npy_type(tensor.type()), tensor.shape());
      elements_.emplace(tensor, to_npy_type(tensor.type()));
    }
    if (command == ZIP_SOURCE_CLOSE) elements_.reset();
    if (command != ZIP_SOURCE_READ) return 0;
    if (pending_bytes_.empty() && elements_) pending_bytes_ = elements_->next();
    const size_t copied_bytes = pending_bytes_.copy(static_cast<char*>(data), size);
    pending_bytes_.remove_prefix(copied_bytes);
    return static_cast<zip_int64_t>(copied_bytes);
  }

  std::function<Tensor()> tensor_factory_;
  std::string header_;
  std::optional<ElementStream> elements_;
  std::string_view pending_bytes_;
};

void add_member(zip_t* archive, const std::string& name, MemberSource& member) {
  if (name.find('\0') != std::string::npos) fail("a tensor's name contains a NUL byte, which a .npz file cannot store");
  zip_source_t* source = member.create_zip_source();
  const zip_int64_t index = zip_file_add(archive, (name + std::string(kNpySuffix)).c_str(), source, ZIP_FL_ENC_GUESS);
  if (index < 0) zip_source_free(source);
  if (index < 0 || zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) != 0) {
    fail("cannot store \"{}\" in a .npz file: {}", name, zip_strerror(archive));
  }
}

}  // namespace

StoredSample read_npz(const std::shared_ptr<Buffer>& file) {
  ZipReader archive(file, ZipReader::ChecksumMode::verify);
  StoredSample tensors;
  for (size_t index = 0; index < archive.names().size(); ++index) {
    std::string_view name = archive.names()[index];
    if (name.ends_with(kNpySuffix)) name.remove_suffix(kNpySuffix.size());
    try {
      tensors.emplace_back(read_npy(archive.read_member(index))).name = name;
    } catch (const Error& error) {
      fail("\"{}\": {}", name, error.what());
    }
  }
  return tensors;
}

void write_npz(FileWriter& file, const std::vector<std::string>& names, const TensorSource& get_tensor) {
  std::exception_ptr exception;
  std::deque<MemberSource> members;
  ArchiveSink sink(file, exception);
  Archive archive = open_archive(sink, ZIP_CREATE | ZIP_TRUNCATE);
  for (size_t index = 0; index < names.size(); ++index) {
    add_member(archive.get(), names[index],
               members.emplace_back([&get_tensor, index] { return get_tensor(index); }, exception));
  }
  if (zip_close(archive.get()) == 0) return static_cast<void>(archive.release());
  if (exception) std::rethrow_exception(exception);
  fail("cannot write a .npz file: {}", zip_strerror(archive.get()));
}

}  // namespace tensorblame
