//! A web server on loopback, for the files of one folder.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;

/// How a server answers.
#[derive(Clone, Copy, Debug, Default)]
pub enum Manner {
    #[default]
    Right,
    NotFound,
    OneByteChanged,
    /// It closes the connection after half of the file.
    Cut,
    /// The same, but only for the first request.
    CutOnce,
    /// It gives half of the file as if that were all.
    Short,
    Endless,
    /// It sends half of the file, and then waits for the client to go.
    Stalled,
    /// It sends the client to `/moved`.
    Moved,
}

#[derive(Default)]
struct State {
    manner: Manner,
    requests: Vec<String>,
}

pub struct Server {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    /// A request gets the file of `folder` that the last part of its path names.
    pub fn start(folder: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Server { url, state: Arc::default() };
        let state = Arc::clone(&server.state);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (folder, state) = (folder.clone(), Arc::clone(&state));
                // A client may hang up at any point.
                thread::spawn(move || answer(client, &folder, &state).is_ok());
            }
        });
        server
    }

    pub fn answers(&self, manner: Manner) {
        self.state.lock().unwrap().manner = manner;
    }

    /// The paths that were asked for since the last call.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }
}

fn answer(mut client: TcpStream, folder: &Path, state: &Mutex<State>) -> std::io::Result<()> {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
    state.lock().unwrap().requests.push(path.to_owned());
    let manner = state.lock().unwrap().manner;
    let name = path.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let mut body = match (fs::read(folder.join(name)), manner) {
        (Err(_), _) | (_, Manner::NotFound) => {
            return write!(client, "HTTP/1.0 404 Not Found\r\n\r\nno");
        }
        (_, Manner::Moved) if !path.starts_with("/moved/") => {
            return write!(client, "HTTP/1.0 302 Found\r\nLocation: /moved/{name}\r\n\r\n");
        }
        (Ok(body), _) => body,
    };
    let (whole, half) = (body.len(), body.len() / 2);
    match manner {
        Manner::OneByteChanged => body[half] ^= 1,
        Manner::CutOnce => {
            state.lock().unwrap().manner = Manner::Right;
            body.truncate(half)
        }
        Manner::Cut | Manner::Short | Manner::Stalled => body.truncate(half),
        _ => {}
    }
    match manner {
        Manner::Short | Manner::Endless => write!(client, "HTTP/1.0 200 OK\r\n\r\n")?,
        _ => write!(client, "HTTP/1.0 200 OK\r\nContent-Length: {whole}\r\n\r\n")?,
    }
    client.write_all(&body)?;
    match manner {
        Manner::Endless => loop {
            client.write_all(&body)?;
        },
        Manner::Stalled => client.read(&mut [0]).map(drop),
        _ => Ok(()),
    }
}
