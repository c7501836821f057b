fn main() -> std::io::Result<()> {
    mpi_bindgen::Api::mpich().link_cdylib()
}
